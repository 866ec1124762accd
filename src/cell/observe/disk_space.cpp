#include "cell/observe/disk_space.hpp"

#include <sys/statfs.h>

#include <algorithm>

#include "base/protocol/layout.hpp"

namespace agentbox::cell {

DiskSpace::Reading DiskSpace::read() {
    struct statfs disk{};
    if (!is_limited() ||
        (storage_ >= 0 ? ::fstatfs(storage_, &disk) : ::statfs(layout::workspace, &disk)) != 0)
        return {};
    // A file system on disk refuses a write while it has less room than the largest page, 2 MiB.
    const std::uint64_t unusable =
        plan_.storage == protocol::StorageKind::memory ? 0 : std::min<std::uint64_t>(512, disk.f_blocks / 8);
    Reading now{.lacks_blocks = disk.f_bavail <= unusable, .lacks_inodes = disk.f_ffree == 0};
    now.free_bytes = disk.f_bavail * disk.f_bsize;
    now.has_filled = (now.lacks_blocks && !last_.lacks_blocks) || (now.lacks_inodes && !last_.lacks_inodes);
    return last_ = now;
}

}  // namespace agentbox::cell
