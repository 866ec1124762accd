#include "cell/files/own_files.hpp"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "cell/files/open_folder.hpp"
#include "cell/walls/image_root.hpp"

namespace agentbox::cell {
namespace {

constexpr std::size_t largest_setting = std::size_t{16} << 20U;

/// `when_full` says what to do about a full disk.
template <class Action>
auto explaining_errors(std::string_view attempt, std::string_view when_full, Action action) {
    try {
        return action();
    } catch (const std::system_error& error) {
        if (error.code().value() == ENOSPC) throw PolicyError{sys::format("{}: {}", attempt, when_full)};
        const auto* at = dynamic_cast<const PathError*>(&error);
        const auto path = at != nullptr ? sys::escape_controls(at->path().substr(0, 200)) + ": " : "";
        throw PolicyError{sys::format("{}: {}{}", attempt, path, error.code().message())};
    }
}

sys::Fd open_setting(const std::string& path, int flags) {
    return sys::open_path(path, flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
}

}  // namespace

OwnFiles::OwnFiles(const CellContext& cell) : cell_{cell} {
    for (const auto& path : cell.plan.image_root ? writable_places_in_image(cell.plan) : cell.folder.places())
        add_place(path);
    if (const auto& workspace = cell.handles.mounts.workspace) add_place(workspace->at);
    const auto for_store = std::ranges::find_if(places_, [](const WritablePlace& place) {
        return !place.path.ends_with(layout::shared_memory);  // That may not be under limits.disk.
    });
    if (for_store != places_.end()) store_.emplace(for_store->top.get());
}

void OwnFiles::add_place(const std::string& given) {
    const Mounts& mounts = cell_.handles.mounts;
    std::error_code missing;
    const std::string path =
        cell_.plan.image_root ? std::filesystem::canonical(given, missing).native() : given;
    const bool is_workspace = mounts.workspace && given == mounts.workspace->at;
    const auto covers = [&](const std::string& mount) { return sys::is_within(given, mount); };
    const bool is_covered = std::ranges::any_of(mounts.writes, covers, &Overlay::at) ||
                            (mounts.workspace && covers(mounts.workspace->at));
    if (missing || (is_covered && !is_workspace) ||
        std::ranges::count(places_, path, &WritablePlace::path) > 0)
        return;

    WritablePlace place{path, sys::Fd{::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)}};
    struct statvfs mount{};
    if (!place.top || ::fstatvfs(place.top.get(), &mount) != 0 || (mount.f_flag & ST_RDONLY) != 0) return;
    const bool is_shared_memory = path.ends_with(layout::shared_memory);
    if (const auto& overlay = is_workspace ? mounts.workspace : mounts.root; overlay && !is_shared_memory) {
        place.upper = overlay->upper.get();
        place.lower = overlay->lower.get();
        if (!is_workspace) place.path_in_overlay += path;
    }
    // On a disk, a write through a mapping sets the time of modification. In memory, only that of access
    // moves.
    const bool is_on_disk = cell_.plan.storage != protocol::StorageKind::memory && !is_shared_memory;
    place.records_mappings =
        cell_.plan.records_access_times() && (is_on_disk || (mount.f_flag & (ST_NOATIME | ST_RELATIME)) == 0);
    places_.push_back(std::move(place));
}

std::set<std::string> OwnFiles::passed_over(const std::multiset<std::string>& transient) const {
    std::set<std::string> paths{transient.begin(), transient.end()};
    paths.insert(cell_.view.read_only.begin(),
                 cell_.view.read_only.end());  // gVisor does not mark them as mounts.
    return paths;
}

SavedFiles OwnFiles::save(const std::multiset<std::string>& transient) {
    constexpr auto when_full =
        "a copy of the files that have changed does not fit in the cell. Raise limits.disk, or "
        "drop earlier checkpoints";
    return explaining_errors("cannot make a checkpoint", when_full, [&] {
        if (!store_) sys::throw_failure(EROFS, "save");
        const int proc = cell_.handles.proc.get();
        const auto passed = passed_over(transient);
        SavedFiles saved{.trees = {}, .settings = {}, .was_linked = !cell_.network->hosts().empty()};
        store_->set_room(cell_.watchdog->disk_left());
        versions_.begin_round(proc);
        for (const auto& place : places_)
            saved.trees.push_back(save_tree({place, passed, versions_, *store_, proc}));
        versions_.end_round();
        for (const char* path : layout::own_files_in_image) {
            if (!cell_.plan.has_writable_root() || !cell_.plan.grants_root() || ::access(path, W_OK) != 0)
                continue;
            const sys::Fd file = open_setting(path, O_RDONLY);
            saved.settings[path] = {sys::read_all(file.get(), largest_setting),
                                    sys::status_of(file.get()).st_mtim};
        }
        return saved;
    });
}

void OwnFiles::move_folders_back(const SavedFiles& saved, const std::multiset<std::string>& transient) {
    const auto passed = passed_over(transient);
    for (std::size_t next = 0; store_ && next < places_.size(); ++next)
        cell::move_folders_back({places_[next], passed, versions_, *store_, cell_.handles.proc.get()},
                                *saved.trees.at(next));
}

void OwnFiles::mark_copies_of_host(Listing& listing) const {
    if (copies_of_host_.empty()) return;
    for (Listed& item : listing.items) {
        const auto copy = copies_of_host_.find(sys::join(cell_.workspace, item.path));
        if (copy == copies_of_host_.end()) continue;
        const auto [seconds, nanoseconds] = copy->second.metadata.modified;
        item.node.is_copy_of_host = item.changed == copy->second.changed &&
                                    item.node.modified == sys::nanoseconds_of({seconds, nanoseconds});
    }
}

void OwnFiles::restore_trees(const SavedFiles& saved, const std::set<std::string>& passed) {
    const int proc = cell_.handles.proc.get();
    std::exception_ptr first_error;
    versions_.begin_round(proc);
    for (std::size_t next = 0; store_ && next < places_.size(); ++next) {
        try {
            auto* copies = places_[next].path == cell_.workspace ? &copies_of_host_ : nullptr;
            restore_tree({places_[next], passed, versions_, *store_, proc, copies}, *saved.trees.at(next));
        } catch (const std::system_error&) {
            if (!first_error) first_error = std::current_exception();
        }
    }
    if (first_error) std::rethrow_exception(first_error);
    versions_.end_round();
}

void OwnFiles::restore(const SavedFiles& saved, const std::multiset<std::string>& transient) {
    constexpr auto when_full =
        "the files to put back do not fit in the cell, so only some are back. Drop other "
        "checkpoints and try again, or raise limits.disk";
    explaining_errors("cannot roll back", when_full, [&] {
        const auto passed = passed_over(transient);
        try {
            restore_trees(saved, passed);
        } catch (const std::system_error&) {
            restore_trees(saved, passed);  // The first pass may have made room only after it was needed.
        }
        for (const auto& [path, setting] : saved.settings) {
            const sys::Fd file = open_setting(path, O_WRONLY | O_TRUNC);
            sys::write_all(file.get(), setting.bytes);
            if (path == "/etc/hosts" && !saved.was_linked) sys::write_all(file.get(), cell_.network->hosts());
            ::futimens(file.get(), std::array{setting.modified, setting.modified}.data());
        }
    });
}

void OwnFiles::keep_hosts_versions(const std::vector<SavedFiles*>& all,
                                   const std::multiset<std::string>& transient) {
    const auto& workspace = cell_.handles.mounts.workspace;
    if (!workspace || !store_ || all.empty()) return;
    const auto place = std::ranges::find(places_, workspace->upper.get(), &WritablePlace::upper);
    if (place == places_.end()) return;
    std::vector<SavedTree*> trees;
    trees.reserve(all.size());
    for (SavedFiles* saved : all) trees.push_back(&saved->trees.at(place - places_.begin()));
    try {
        store_->set_room(cell_.watchdog->disk_left());
        add_lower_versions({*place, passed_over(transient), versions_, *store_, cell_.handles.proc.get()},
                           trees);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the changes must still be returned.
    }
}

}  // namespace agentbox::cell
