#include "levels/container/cell_disks.hpp"

#include <linux/loop.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/protocol/channel.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/path.hpp"
#include "base/sys/poll_set.hpp"
#include "base/sys/process.hpp"
#include "base/sys/tree.hpp"
#include "levels/container/identity.hpp"

namespace agentbox::levels {
namespace {

constexpr std::string_view spawners_prefix = "spawner-";

sys::Fd sparse_copy(int original, const std::string& folder) {
    sys::Fd copy = sys::open_path(folder, O_TMPFILE | O_RDWR, 0600);
    sys::check(::ftruncate(copy.get(), sys::status_of(original).st_size), "make a cell's disk");
    for (off_t from = 0; (from = ::lseek(original, from, SEEK_DATA)) >= 0;) {
        for (const off_t end = ::lseek(original, from, SEEK_HOLE); from < end;) {
            off_t to = from;
            sys::check(::copy_file_range(original, &from, copy.get(), &to, end - from, 0),
                       "make a cell's disk");
        }
    }
    return copy;
}

/// The device is freed once it is neither open nor mounted. Direct I/O keeps each page from being cached
/// twice.
sys::Fd attach_loop_device(int file) {
    const sys::Fd control = sys::open_path("/dev/loop-control", O_RDWR);
    loop_config settings{};
    settings.fd = file;
    settings.info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO;
    while (true) {
        const int number = sys::check(::ioctl(control.get(), LOOP_CTL_GET_FREE), "find a loop device");
        sys::Fd device = sys::open_path(sys::format("/dev/loop{}", number), O_RDWR);
        if (::ioctl(device.get(), LOOP_CONFIGURE, &settings) == 0) return device;
        if (errno != EBUSY)
            sys::check(-1, "set up a loop device");  // If it is, another process took it first.
    }
}

/// Otherwise unmounting would write out all that the cell had written.
void discard_unwritten(const sys::Fd& disk) {
    constexpr auto shut_down = _IOR('X', 125, std::uint32_t);  // EXT4_IOC_SHUTDOWN
    std::uint32_t without_flush = 2;
    const sys::Fd top{::openat(disk.get(), ".", O_RDONLY | O_CLOEXEC)};
    if (top) ::ioctl(top.get(), shut_down, &without_flush);
}

/// A container has a fixed list of devices, so it would run out of loop devices.
bool gains_new_devices() {
    const auto mounts = sys::current_mounts();
    const auto last =
        std::find_if(mounts.rbegin(), mounts.rend(), [](const auto& mount) { return mount.point == "/dev"; });
    return last != mounts.rend() && last->type == "devtmpfs";
}

}  // namespace

CellDisks::CellDisks(protocol::CellPlan& plan, std::string folder, const std::string& empty_disk,
                     std::optional<unsigned> owner)
    : folder_{std::move(folder)}, owner_{owner} {
    remove_abandoned_folders();
    if (!empty_disk.empty() && gains_new_devices()) try {
            empty_disk_ = sys::open_path(empty_disk, O_RDONLY);
            unused_disk_ = mount_new_disk();
        } catch (const std::system_error&) {
            empty_disk_.close();
        }
    plan.storage = empty_disk_ ? protocol::StorageKind::disk_file : protocol::StorageKind::folder;
    if (!empty_disk_) make_own_folder();
}

CellDisks::~CellDisks() {
    for (const auto& child : children_) sys::reap_process(child.get());
    std::vector<sys::Fd> disks;
    disks.reserve(disks_.size());
    for (auto& entry : disks_) disks.push_back(std::move(entry.second));
    unmount_in_background(std::move(disks));  // That process outlasts this one for a moment.
    if (lock_) sys::try_remove_tree(own_folder_);
}

/// Another spawner may take it for abandoned before it is locked.
void CellDisks::make_own_folder() {
    while (!lock_ || ::flock(lock_.get(), LOCK_EX) != 0 || sys::status_of(lock_.get()).st_nlink == 0) {
        own_folder_ = sys::format("{}/{}XXXXXX", folder_, spawners_prefix);
        sys::check(::mkdtemp(own_folder_.data()) == nullptr ? -1 : 0, "make a folder in {}", folder_);
        lock_ = sys::Fd{::open(own_folder_.c_str(), O_RDONLY | O_CLOEXEC)};
        if (errno != ENOENT) sys::check(lock_.get(), "open {}", own_folder_);
    }
}

void CellDisks::remove_abandoned_folders() {
    for (const auto& name : sys::list_folder(folder_)) {
        if (!name.starts_with(spawners_prefix)) continue;
        const auto path = sys::join(folder_, name);
        const sys::Fd folder{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
        if (!folder || ::flock(folder.get(), LOCK_EX | LOCK_NB) != 0) continue;
        in_background([&] {
            sys::close_all_except({folder.get()});
            sys::try_remove_tree(path);
        });
    }
}

/// Removing many files takes seconds, for which no new cell should wait.
template <class Work>
void CellDisks::in_background(Work work) {
    children_.remove_if([](const sys::Fd& child) {
        const bool has_ended = sys::wait_for(child.get(), POLLIN, std::chrono::seconds{0});
        if (has_ended) sys::reap_process(child.get());
        return has_ended;
    });
    try {
        if (auto child = sys::clone_process(0)) return children_.push_back(std::move(child->handle));
    } catch (const std::system_error&) {
        return;  // The files stay until this spawner or the next removes them all.
    }
    try {
        work();
    } catch (...) {
        ::_exit(1);
    }
    ::_exit(0);
}

/// Whoever closes a disk last waits for it to be unmounted, which takes longer than the rest of a short call.
void CellDisks::unmount_in_background(std::vector<sys::Fd> disks) try {
    if (disks.empty()) return;
    for (const auto& disk : disks) discard_unwritten(disk);
    const auto closed = sys::make_pipe();
    std::vector<int> kept{closed.read.get()};
    for (const auto& disk : disks) kept.push_back(disk.get());
    in_background([&] {
        sys::close_all_except(kept);
        sys::wait_for(closed.read.get(), POLLIN, std::nullopt);
    });
    disks.clear();
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): they are unmounted here instead.
}

sys::Fd CellDisks::mount_new_disk() const {
    const sys::Fd device = attach_loop_device(sparse_copy(empty_disk_.get(), folder_).get());
    const auto place = sys::join(staging_mount_point, "disk");
    sys::make_folders(place);
    const auto source =
        sys::try_read_link(AT_FDCWD, sys::format("/proc/self/fd/{}", device.get())).value_or("");
    sys::check(::mount(source.c_str(), place.c_str(), "ext4", MS_NOSUID | MS_NODEV,
                       "nobarrier,noinit_itable,errors=continue"),
               "mount a cell's disk");
    // ext4 would spread folders at its top over the disk, and read new bitmaps for each.
    sys::make_folders(sys::join(place, "cell"));
    sys::Fd disk = sys::copy_tree(sys::join(place, "cell"));
    ::umount2(place.c_str(), MNT_DETACH);
    return disk;
}

sys::Fd CellDisks::make(protocol::CellId cell) {
    sys::Fd tree;
    if (empty_disk_) {
        tree = unused_disk_ ? std::move(unused_disk_) : mount_new_disk();
        disks_[cell] = sys::duplicate(tree.get());
    } else {
        const auto path = sys::join(own_folder_, std::to_string(cell));
        sys::make_folders(path);
        tree = sys::copy_tree(path, sys::Submounts::without);
    }
    if (owner_)
        sys::check(::fchownat(tree.get(), "", *owner_, *owner_, AT_EMPTY_PATH), "give a cell its disk");
    return tree;
}

void CellDisks::remove(protocol::CellId cell) {
    if (const auto disk = disks_.extract(cell))
        unmount_in_background(protocol::descriptor_list(std::move(disk.mapped())));
    if (!lock_) return;
    in_background([&] {
        sys::close_all_except({});
        sys::try_remove_tree(sys::join(own_folder_, std::to_string(cell)));
    });
}

}  // namespace agentbox::levels
