#include "levels/microvm/boot.hpp"

#include <grp.h>
#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <map>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/process.hpp"
#include "cell/walls/privileges.hpp"

namespace agentbox::levels {
namespace {

constexpr const char* cgroups = "/sys/fs/cgroup";
constexpr const char* delegated = "/sys/fs/cgroup/job";
constexpr auto longest_wait_for_port = std::chrono::seconds{30};

/// The kernel learns of the port from the VMM, some time after its driver is loaded.
sys::Fd open_port() {
    for (const auto deadline = sys::Clock::now() + longest_wait_for_port; sys::Clock::now() < deadline;
         ::poll(nullptr, 0, 2)) {
        for (const auto& name : sys::list_folder("/dev")) {
            if (!name.starts_with("vport")) continue;
            sys::Fd port = sys::open_path("/dev/" + name, O_RDWR | O_NONBLOCK);
            for (pollfd state{port.get(), 0, 0}; ::poll(&state, 1, 0) > 0 && sys::Clock::now() < deadline;)
                ::poll(nullptr, 0, 2);  // It is hung up until the VMM says that it is connected.
            return port;
        }
    }
    throw HostError{"the microVM has no port to its host"};
}

void delegate_cgroup() {
    for (const char* child : {"spawner", "cells"}) sys::make_folders(sys::join(delegated, child));
    for (const char* group : {cgroups, delegated})
        sys::write_setting(AT_FDCWD, sys::join(group, "cgroup.subtree_control"), "+memory +pids");
    for (const char* part : {"cgroup.procs", "cells", "cells/cgroup.procs", "cells/cgroup.subtree_control"})
        sys::check(::chown(sys::join(delegated, part).c_str(), layout::user_id, layout::user_id),
                   "delegate a cgroup");
}

}  // namespace

sys::Fd finish_booting() {
    if (::getpid() != 1) throw HostError{"it is not the first process of a guest"};
    sys::mount_new("proc", "/proc", 0);
    sys::mount_new("sysfs", "/sys", 0);
    sys::mount_new("cgroup2", cgroups, 0);
    sys::mount_new("devtmpfs", "/dev", 0);
    sys::make_folders("/dev/pts");
    // These are mounted apart from the root because, unlike its files, theirs may change.
    for (const auto& [tag, folder] : layout::guest_shares) {
        if (folder == std::string_view{layout::guest_root}) continue;
        sys::check(::mount(tag, folder, "9p", MS_RDONLY, "trans=virtio,msize=512000,cache=mmap"),
                   "mount the {}", tag);
    }
    constexpr rlimit descriptors{1 << 20, 1 << 20};
    sys::check(::setrlimit(RLIMIT_NOFILE, &descriptors), "raise the limit on descriptors");
    delegate_cgroup();
    return open_port();
}

void add_entropy(const std::string& bytes) {
    struct {
        int bits = 0;
        int size = 0;
        std::array<char, 64> bytes{};
    } pool;
    pool.size = static_cast<int>(bytes.copy(pool.bytes.data(), pool.bytes.size()));
    pool.bits = 8 * pool.size;
    const sys::Fd random = sys::open_path("/dev/random", O_WRONLY);
    sys::check(::ioctl(random.get(), RNDADDENTROPY, &pool), "add entropy");
    sys::check(::ioctl(random.get(), RNDRESEEDCRNG), "use the new entropy");
}

void set_clock(const vm::Time& time) {
    const timespec now{time.nanoseconds / std::nano::den, time.nanoseconds % std::nano::den};
    sys::check(::clock_settime(CLOCK_REALTIME, &now), "set the clock");
}

void adapt_to_guest(protocol::Plan& plan) {
    plan.cell.limits.cgroup = sys::join(delegated, "cells");
    std::map<std::string, std::string> source_of;  // A mask may be a copy of an earlier one.
    for (auto& mask : plan.cell.proc_masks) {
        if (source_of.contains(mask.from)) mask.from = source_of.at(mask.from);
        source_of[mask.at] = mask.from;
    }
    std::erase_if(plan.cell.proc_masks, [](const protocol::Bind& mask) { return !sys::try_status(mask.at); });
}

sys::Fd start_spawner(const std::function<void()>& run_spawner) {
    auto [ours, theirs] = sys::make_socket_pair();
    if (sys::check(::fork(), "start the spawner") != 0) return std::move(ours);
    const int socket = sys::duplicate(theirs.get(), protocol::host_handle + 1).release();
    const int host = sys::duplicate(sys::open_process(1).get(), protocol::host_handle + 1).release();
    sys::redirect(socket, protocol::helper_socket);
    sys::redirect(host, protocol::host_handle);
    sys::write_setting(AT_FDCWD, sys::join(delegated, "spawner/cgroup.procs"), "0");
    constexpr unsigned id = layout::user_id;  // The outer cell's files are that user's.
    sys::check(::setgroups(0, nullptr) | ::setresgid(id, id, id) | ::setresuid(id, id, id), "become a user");
    cell::set_dumpable(true);
    run_spawner();
    ::_exit(0);
}

}  // namespace agentbox::levels
