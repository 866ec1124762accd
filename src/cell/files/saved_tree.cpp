#include "cell/files/saved_tree.hpp"

#include <fcntl.h>
#include <sys/sysmacros.h>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"

namespace agentbox::cell {

std::optional<FileStatus> FileStatus::of(int folder, const std::string& name) {
    struct statx found{};
    if (::statx(folder, name.c_str(), AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME,
                &found) != 0) {
        if (errno == ENOENT) return std::nullopt;
        sys::throw_failure(errno, "read");
    }
    const auto time = [](statx_timestamp when) { return sys::nanoseconds_of({when.tv_sec, when.tv_nsec}); };
    return FileStatus{.id = {makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino,
                             (found.stx_mask & STATX_BTIME) != 0 ? time(found.stx_btime) : 0},
                      .metadata = {found.stx_mode,
                                   found.stx_uid,
                                   found.stx_gid,
                                   {found.stx_mtime.tv_sec, found.stx_mtime.tv_nsec}},
                      .size = S_ISREG(found.stx_mode) ? static_cast<off_t>(found.stx_size) : 0,
                      .has_other_names = !S_ISDIR(found.stx_mode) && found.stx_nlink > 1,
                      .is_mount = (found.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0,
                      .changed = time(found.stx_ctime),
                      .accessed = time(found.stx_atime)};
}

void KnownVersions::begin_round(int proc) {
    ++round_;
    proc_ = proc;
    mappings_.reset();
    recent_ = std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch() - coarsest_clock}
                  .count();
}

void KnownVersions::end_round() {
    std::erase_if(known_, [this](const auto& each) { return each.second.round != round_; });
}

const KnownVersions::Known* KnownVersions::find(const FileStatus& status) const {
    const auto found = known_.find(status.id);
    return found == known_.end() ? nullptr : &found->second;
}

SavedTree KnownVersions::certain_version(const FileStatus& status) {
    const auto found = known_.find(status.id);
    if (found == known_.end()) return nullptr;
    Known& known = found->second;
    if (known.changed != status.changed || known.accessed != status.accessed ||
        (known.may_change_unseen && known.round != round_))
        return nullptr;
    known.round = round_;
    return known.version.lock();
}

void KnownVersions::note(const WritablePlace& place, const std::string& name, const FileStatus& status,
                         const SavedTree& version) {
    const auto may_be_mapped = [&] {
        if (!place.records_mappings) return true;
        if (!mappings_) mappings_.emplace(proc_);
        return mappings_->may_include(name, status.id.inode);
    };
    const bool is_file = S_ISREG(status.metadata.mode);
    known_[status.id] = {version->file,
                         version,
                         is_file && !version->content ? version : nullptr,
                         status.changed,
                         status.accessed,
                         std::max(status.changed, status.accessed) > recent_ || (is_file && may_be_mapped()),
                         round_};
}

}  // namespace agentbox::cell
