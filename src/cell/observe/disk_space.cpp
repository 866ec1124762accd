#include "cell/observe/disk_space.hpp"

#include <fcntl.h>
#include <sys/statfs.h>

#include <algorithm>

#include "base/protocol/layout.hpp"

namespace agentbox::cell {

DiskSpace::Reading DiskSpace::read() {
    if (!is_limited()) return {};
    if (storage_ < 0 && !workspace_) workspace_ = sys::Fd{::open(layout::workspace, O_PATH | O_CLOEXEC)};
    const int place = storage_ >= 0 ? storage_ : workspace_.get();
    struct statfs disk{};
    // The path serves if init is out of descriptors.
    if ((place >= 0 ? ::fstatfs(place, &disk) : ::statfs(layout::workspace, &disk)) != 0) return {};
    // A file system on disk refuses a write while it has less room than the largest page, 2 MiB.
    const std::uint64_t unusable =
        plan_.storage == protocol::StorageKind::memory ? 0 : std::min<std::uint64_t>(512, disk.f_blocks / 8);
    Reading now{.lacks_blocks = disk.f_bavail <= unusable, .lacks_inodes = disk.f_ffree == 0};
    now.free_bytes = disk.f_bavail * disk.f_bsize;
    now.has_filled = (now.lacks_blocks && !last_.lacks_blocks) || (now.lacks_inodes && !last_.lacks_inodes);
    return last_ = now;
}

}  // namespace agentbox::cell
