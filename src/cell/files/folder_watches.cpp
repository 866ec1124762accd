#include "cell/files/folder_watches.hpp"

#include <unistd.h>

#include <array>
#include <cstring>
#include <utility>

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "cell/files/path_map.hpp"

namespace agentbox::cell {
namespace {

/// Instances and watches come from the allowance of the host's user, whose other programs need some too.
constexpr std::size_t most_workspace_watches = 8192;
constexpr std::size_t instances_left_free = 32;

/// Reading a folder causes events, so a long listing would overflow the queue.
constexpr std::size_t folders_between_readings = 256;

/// Enough for a full queue of the usual length. A program in the background may fill it as fast as it is
/// read.
constexpr int most_event_reads = 256;

/// Mapping a file causes no event, but opening it does. Setting only its time of access causes IN_ACCESS.
constexpr std::uint32_t wanted_events = IN_ALL_EVENTS & ~IN_CLOSE_NOWRITE;

/// The kernel tells how many instances are free only by refusing one.
sys::Fd try_making_inotify() {
    std::array<sys::Fd, 1 + instances_left_free> instances;
    for (auto& instance : instances) {
        instance = sys::Fd{::inotify_init1(IN_CLOEXEC | IN_NONBLOCK)};
        if (!instance) return {};
    }
    return std::move(instances.front());
}

sys::Fd try_open_folder_in(const sys::Fd& top, const std::string& path) {
    return sys::try_open_beneath(top.get(), path.empty() ? "." : path, O_PATH | O_DIRECTORY, false);
}

}  // namespace

FolderWatches::FolderWatches(const Listing& listing, const std::string& place)
    : top_{sys::duplicate(listing.top.get())},
      view_{listing.is_upper ? try_open_place(place, O_PATH) : sys::Fd{}},
      inotify_{try_making_inotify()},
      has_failed_{!inotify_ || (listing.is_upper && !view_)},
      touched_{""} {}

bool FolderWatches::is_for(const Listing& listing) const {
    const auto ours = sys::status_of(top_.get());
    const auto theirs = sys::status_of(listing.top.get());
    return ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

std::optional<std::set<std::string>> FolderWatches::take_touched() {
    read_events();
    auto touched = std::exchange(touched_, {});
    mark_unconfirmed(touched);
    if (touched.contains("")) return std::nullopt;
    return touched;
}

void FolderWatches::mark_unconfirmed(const std::set<std::string>& touched) {
    std::map<std::string, Folder> doubtful;
    if (touched.contains("")) doubtful.swap(folders_);
    for (const auto& path : touched) move_subtree(folders_, path, doubtful);
    for (const auto& [path, folder] : doubtful) {
        for (const int watch : folder.watches) {
            // A watch moves with its folder, which an earlier listing may have found at its new path.
            const auto found = paths_.find(watch);
            if (found != paths_.end() && found->second == path) unconfirmed_.insert(watch);
        }
    }
}

void FolderWatches::watch(int folder, const std::string& path) {
    if (has_failed_) return;
    if (++folders_since_reading_ >= folders_between_readings) read_events();
    if (folders_.contains(path)) return;
    add_watch(folder, path);
    if (view_) {
        if (const sys::Fd shown = try_open_folder_in(view_, path)) {
            add_watch(shown.get(), path);
        } else {
            touched_.insert(path);  // The next listing tries again.
        }
    }
    folders_[path].permissions = permissions_of(folder);
}

void FolderWatches::remove_unconfirmed() {
    for (const int watch : std::exchange(unconfirmed_, {})) {
        ::inotify_rm_watch(inotify_.get(), watch);
        paths_.erase(watch);
    }
}

FolderWatches::Permissions FolderWatches::permissions_of(int folder) {
    const auto status = sys::status_of(folder);
    return {status.st_mode, status.st_uid, status.st_gid};
}

void FolderWatches::add_watch(int folder, const std::string& path) {
    const int watch =
        ::inotify_add_watch(inotify_.get(), sys::format("/proc/self/fd/{}", folder).c_str(), wanted_events);
    paths_[watch] = path;
    unconfirmed_.erase(watch);
    folders_[path].watches.push_back(watch);
    if (watch < 0 || paths_.size() > most_workspace_watches) has_failed_ = true;
}

void FolderWatches::read_events() {
    folders_since_reading_ = 0;
    std::array<char, 16'384> buffer;  // NOLINT(*-member-init)
    for (int reads = 0; reads < most_event_reads; ++reads) {
        const auto count = ::read(inotify_.get(), buffer.data(), buffer.size());
        if (count < 0 && errno == EAGAIN) return;
        if (count <= 0) break;
        for (const char* next = buffer.data(); next < buffer.data() + count;) {
            inotify_event event{};
            std::memcpy(&event, next, sizeof event);
            next += sizeof event;
            note_event(event, {next, ::strnlen(next, event.len)});
            next += event.len;
        }
    }
    touched_.insert("");
}

void FolderWatches::note_event(const inotify_event& event, std::string_view name) {
    if ((event.mask & IN_Q_OVERFLOW) != 0) touched_.insert("");
    const auto folder = paths_.find(event.wd);
    if (folder == paths_.end() || touched_.contains("")) return;
    const bool is_of_a_folder = (event.mask & IN_ISDIR) != 0;
    if (is_of_a_folder && (event.mask & (IN_OPEN | IN_ACCESS | IN_MODIFY)) != 0) return;
    auto path = name.empty() ? folder->second : sys::join(folder->second, name);
    // A folder's times are not reported, and each copy-up sets them.
    if (is_of_a_folder && (event.mask & IN_ATTRIB) != 0 && has_same_permissions(path)) return;
    touched_.insert(std::move(path));
}

bool FolderWatches::has_same_permissions(const std::string& path) const {
    const auto known = folders_.find(path);
    if (known == folders_.end()) return false;
    const sys::Fd folder = try_open_folder_in(top_, path);
    return folder && permissions_of(folder.get()) == known->second.permissions;
}

}  // namespace agentbox::cell
