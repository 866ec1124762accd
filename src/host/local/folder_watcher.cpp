#include "host/local/folder_watcher.hpp"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <utility>

#include "base/sys/file.hpp"
#include "base/sys/file_transaction.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"

namespace agentbox::host {
namespace {

constexpr auto delay_of_watching = std::chrono::milliseconds{200};
constexpr int folders_in_a_turn = 64;

/// The user's editor needs watches too. The folders nearest the top get ours.
constexpr std::size_t most_watched_folders = 32'768;

}  // namespace

FolderWatcher::FolderWatcher(int top, const protocol::HidePatterns& hiding, std::int64_t since,
                             Callbacks callbacks)
    : top_{top},
      owner_{sys::status_of(top).st_uid},
      hiding_{&hiding},
      since_{since},
      callbacks_{std::move(callbacks)},
      starts_at_{sys::Clock::now() + delay_of_watching} {}

/// The cell has the rights of the folder's owner, and this process may have root's.
bool FolderWatcher::is_readable_by_cell(const struct stat& status) const {
    const mode_t for_others = S_ISDIR(status.st_mode) ? S_IROTH | S_IXOTH : S_IROTH;
    const mode_t needed = status.st_uid == owner_ ? for_others << 6U : for_others;
    return (status.st_mode & needed) == needed;
}

void FolderWatcher::watch(sys::PollSet& events) {
    if (starts_at_ && sys::Clock::now() >= *starts_at_) {
        starts_at_.reset();
        inotify_ = sys::Fd{::inotify_init1(IN_CLOEXEC | IN_NONBLOCK)};
        if (inotify_) scan_all();
    }
    for (int count = 0; count < folders_in_a_turn && !unvisited_.empty(); ++count) {
        visit(unvisited_.front());
        unvisited_.pop_front();
    }
    events.wake_at(unvisited_.empty() ? starts_at_ : sys::Clock::now());
    events.watch(inotify_.get(), POLLIN, [this] { read_events(); });
}

void FolderWatcher::scan_all() {
    unvisited_.push_back({});
    callbacks_.on_unknown_changes("");
}

void FolderWatcher::visit(const Unvisited& folder) {
    if (!folder.path.empty() && hiding_->covers(folder.path)) return;
    const sys::Fd open =
        sys::try_open_beneath(top_, folder.path.empty() ? "." : folder.path, O_PATH | O_DIRECTORY, false);
    if (!open || !is_readable_by_cell(sys::status_of(open.get()))) return;
    const auto place = sys::format("/proc/self/fd/{}", open.get());
    constexpr std::uint32_t changes =
        IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE;
    const int watch = ::inotify_add_watch(inotify_.get(), place.c_str(), changes | IN_EXCL_UNLINK);
    if (watch < 0) return;
    if (watched_.size() >= most_watched_folders && !watched_.contains(watch)) {
        ::inotify_rm_watch(inotify_.get(), watch);
        return;
    }
    watched_[watch] = folder.path;
    callbacks_.on_watched(folder.path);

    const auto is_recent = [this](const std::optional<struct stat>& status) {
        return status && sys::nanoseconds_of(status->st_ctim) > since_;
    };
    // Most folders have not changed, and then the types that come with their names are enough.
    const bool has_changed = is_recent(sys::status_of(open.get()));
    std::error_code error;
    for (std::filesystem::directory_iterator each{place, error}, end; each != end; each.increment(error)) {
        const std::string name = each->path().filename();
        const auto path = sys::join(folder.path, name);
        if (name.starts_with(sys::staging_prefix)) continue;
        if (folder.is_new || (has_changed && is_recent(sys::try_status(name, open.get()))))
            callbacks_.on_change(path);
        if (!each->is_symlink(error) && each->is_directory(error))
            unvisited_.push_back({path, folder.is_new});
    }
}

void FolderWatcher::read_events() {
    std::array<char, 65536> buffer;  // NOLINT(*-member-init)
    for (int reads = 0; inotify_ && reads < 100; ++reads) {
        const auto count = ::read(inotify_.get(), buffer.data(), buffer.size());
        if (count <= 0) return;
        for (std::size_t at = 0; std::cmp_less(at, count);) {
            inotify_event event{};
            std::memcpy(&event, buffer.data() + at, sizeof event);
            handle(event.wd, event.mask, event.len == 0 ? "" : buffer.data() + at + sizeof event);
            at += sizeof event + event.len;
        }
    }
}

void FolderWatcher::handle(int watch, std::uint32_t mask, const std::string& name) {
    if ((mask & IN_Q_OVERFLOW) != 0) return scan_all();
    if ((mask & IN_IGNORED) != 0) watched_.erase(watch);
    const auto folder = watched_.find(watch);
    if (folder == watched_.end() || name.empty() || name.starts_with(sys::staging_prefix)) return;
    const auto path = sys::join(folder->second, name);
    const bool is_folder = (mask & IN_ISDIR) != 0;
    if (is_folder && (mask & (IN_CREATE | IN_MOVED_TO)) != 0) unvisited_.push_back({path, true});
    if (is_folder && (mask & IN_MOVED_FROM) != 0) callbacks_.on_unknown_changes(path);
    callbacks_.on_change(path);
}

}  // namespace agentbox::host
