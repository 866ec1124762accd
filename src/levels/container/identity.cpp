#include "levels/container/identity.hpp"

#include <grp.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include <agentbox/error.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "cell/walls/privileges.hpp"

namespace agentbox::levels {
namespace {

constexpr unsigned nobody = 65534;
constexpr unsigned first_unallocated_user = 2'000'000'000;  // In a range that systemd leaves unused.
constexpr std::uint64_t all_ids = 0xFFFFFFFF;

bool is_mapped(unsigned id, const char* map_file) {
    const auto map = sys::read_file(map_file);
    return std::ranges::any_of(sys::split(map, "\n"), [&](std::string_view line) {
        const auto fields = sys::split(line, " ");  // Inside, outside, count.
        const auto first = sys::leading_number(fields.at(0)).value_or(0);
        return id >= first && id - first < sys::leading_number(fields.at(2)).value_or(0);
    });
}

bool exists_here(unsigned id) {
    return is_mapped(id, "/proc/self/uid_map") && is_mapped(id, "/proc/self/gid_map");
}

/// Only a process outside a user namespace can give it a wide map, so a child makes it and waits.
sys::Fd make_user_namespace(const std::string& users, const std::string& groups) {
    auto hold = sys::make_pipe();
    const auto child = sys::clone_process(CLONE_NEWUSER);
    if (!child) {
        hold.write.close();
        char ignored = 0;
        ::_exit(static_cast<int>(::read(hold.read.get(), &ignored, 1)));
    }
    const auto folder = sys::format("/proc/{}/", child->pid);
    const bool mapped = sys::try_write_setting(AT_FDCWD, folder + "uid_map", users) &&
                        sys::try_write_setting(AT_FDCWD, folder + "gid_map", groups);
    sys::Fd made{mapped ? ::open((folder + "ns/user").c_str(), O_RDONLY | O_CLOEXEC) : -1};
    const int error = errno;
    sys::kill_process(child->handle.get());
    sys::reap_process(child->handle.get());
    errno = error;
    return made;
}

/// A map under which every id of this namespace stands for itself.
std::string same_ids(const char* map_file) {
    const auto own = sys::read_file(map_file);
    std::string map;
    for (const auto line : sys::split(own, "\n")) {
        const auto fields = sys::split(line, " ");
        map += sys::format("{0} {0} {1}\n", fields.at(0), fields.at(2));
    }
    return map;
}

/// A map that exchanges two ids and leaves the rest alone.
std::string swap_map(std::uint64_t one, std::uint64_t other) {
    const auto [low, high] = std::minmax(one, other);
    const auto same = [](std::uint64_t first, std::uint64_t end) {
        return first < end ? sys::format("{0} {0} {1}\n", first, end - first) : "";
    };
    return sys::format("{0} {1} 1\n{1} {0} 1\n", low, high) + same(0, low) + same(low + 1, high) +
           same(high + 1, all_ids);
}

}  // namespace

Identity::Identity(std::optional<unsigned> kept_group) : kept_group_{kept_group} {
    if (::geteuid() != 0) return;
    if (::access("/proc/self/uid_map", F_OK) != 0 && errno == ENOENT)
        throw HostError{"cannot create a user namespace: the kernel has none, or /proc is not mounted"};
    // A user of its own keeps the kernel's per-user counters apart from every other Sandbox's.
    for (const unsigned candidate : {first_unallocated_user + static_cast<unsigned>(::getpid()), nobody}) {
        if (!separate_user_ && exists_here(candidate)) separate_user_ = candidate;
    }
    const auto map = sys::read_file("/proc/self/uid_map");
    if (const auto fields = sys::split(map, " \n");
        !separate_user_ && (fields.size() < 2 || fields[1] == "0")) {
        throw HostError{"cannot find an unprivileged user for cells: this user namespace maps only root"};
    }
}

void Identity::enter_namespaces() {
    if (separate_user_) {
        // Root in a container may not mount, except in a user namespace of its own.
        if (::unshare(CLONE_NEWNS) != 0) {
            const auto own =
                make_user_namespace(same_ids("/proc/self/uid_map"), same_ids("/proc/self/gid_map"));
            sys::check(own ? ::setns(own.get(), CLONE_NEWUSER) : -1, "enter a user namespace");
            sys::check(::unshare(CLONE_NEWNS), "create a mount namespace");
        }
        const auto map = sys::format("{} {} 1", layout::user_id, *separate_user_);
        template_namespace_ = make_user_namespace(map, map);
        sys::check(template_namespace_.get(), "map the cells' user");
    } else {
        const auto user = ::geteuid();
        const auto group = ::getegid();
        sys::check(::unshare(CLONE_NEWUSER | CLONE_NEWNS), "create a user namespace");
        cell::map_identity(user, group);
    }
    sys::check(::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), "detach from the host's mounts");
    sys::mount_new("tmpfs", staging_mount_point, MS_NOSUID | MS_NODEV, "mode=755");
}

void Identity::become_cell_user() const {
    if (separate_user_) {
        constexpr unsigned id = layout::user_id;
        sys::check(::setgroups(kept_group_ ? 1 : 0, kept_group_ ? &*kept_group_ : nullptr),
                   "leave root's groups");
        sys::check(::setns(template_namespace_.get(), CLONE_NEWUSER), "enter the cells' user namespace");
        sys::check(::setresgid(id, id, id), "become the cells' group");
        sys::check(::setresuid(id, id, id), "become the cells' user");
    }
    cell::drop_bounding_set();
    cell::drop_capabilities();
    cell::set_dumpable(true);  // Changing user cleared it, and a cell must write its own uid_map.
}

bool Identity::try_idmap(int tree, unsigned owner, std::optional<unsigned> group) {
    if (!separate_user_ || owner == *separate_user_) return false;
    sys::Fd& swap = idmaps_[{owner, group}];
    const auto groups = group ? swap_map(*group, *separate_user_) : sys::format("0 0 {}", all_ids);
    if (!swap) swap = make_user_namespace(swap_map(owner, *separate_user_), groups);
    return swap && sys::try_map_owners(tree, swap.get());
}

}  // namespace agentbox::levels
