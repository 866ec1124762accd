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
#include "base/sys/run_program.hpp"
#include "base/sys/text.hpp"
#include "base/sys/user_namespace.hpp"
#include "cell/walls/privileges.hpp"

namespace agentbox::levels {
namespace {

constexpr unsigned nobody = 65534;
// These two are in a range that systemd leaves unused.
constexpr unsigned first_of_range = 1'900'000'000;
constexpr unsigned first_unallocated_user = 2'000'000'000;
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

/// Only newuidmap and newgidmap, which are set-id, may give an ordinary user more than one id.
sys::Fd make_namespace_with(const protocol::SubordinateIds& ids) {
    return sys::make_user_namespace([&](pid_t pid) {
        const auto map_with = [&](const char* program, unsigned own, unsigned first) {
            return sys::run_program({program, std::to_string(pid), "0", std::to_string(own), "1", "1",
                                     std::to_string(first), std::to_string(layout::id_count - 1)})
                .succeeded;
        };
        return map_with("newuidmap", ::geteuid(), ids.first_user) &&
               map_with("newgidmap", ::getegid(), ids.first_group);
    });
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

Identity::Identity(const protocol::Plan& plan)
    : kept_group_{plan.engine ? plan.engine->group : std::nullopt},
      users_{plan.cell.users},
      subordinate_ids_{plan.subordinate_ids} {
    if (::geteuid() != 0) return;
    if (::access("/proc/self/uid_map", F_OK) != 0 && errno == ENOENT)
        throw HostError{"cannot create a user namespace: the kernel has none, or /proc is not mounted"};
    if (users_ || !plan.layers.empty()) {
        has_range_ = exists_here(first_of_range) && exists_here(first_of_range + layout::id_count - 1);
        if (has_range_) separate_user_ = first_of_range;
    } else if (const auto own = first_unallocated_user + static_cast<unsigned>(::getpid());
               exists_here(own)) {
        separate_user_ = own;  // That keeps the kernel's per-user counters apart from every other Sandbox's.
    }
    if (!separate_user_ && exists_here(nobody)) separate_user_ = nobody;
    const auto map = sys::read_file("/proc/self/uid_map");
    if (const auto fields = sys::split(map, " \n");
        !separate_user_ && (fields.size() < 2 || fields[1] == "0")) {
        throw HostError{"cannot find an unprivileged user for cells: this user namespace maps only root"};
    }
}

void Identity::enter_namespaces() {
    separate_user_ ? enter_as_root() : enter_as_user();
    sys::check(::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), "detach from the host's mounts");
    sys::mount_new("tmpfs", staging_mount_point, MS_NOSUID | MS_NODEV, "mode=755");
}

void Identity::enter_as_root() {
    // Root in a container may not mount, except in a user namespace of its own.
    if (::unshare(CLONE_NEWNS) != 0) {
        const auto own =
            sys::make_user_namespace(same_ids("/proc/self/uid_map"), same_ids("/proc/self/gid_map"));
        sys::check(own ? ::setns(own.get(), CLONE_NEWUSER) : -1, "enter a user namespace");
        sys::check(::unshare(CLONE_NEWNS), "create a mount namespace");
    }
    const auto map = sys::format("{} {} {}", users_ ? 0 : layout::user_id, separate_user_.value_or(nobody),
                                 users_ && has_range_ ? layout::id_count : 1);
    template_namespace_ = sys::make_user_namespace(map, map);
    sys::check(template_namespace_.get(), "map the cells' user");
}

void Identity::enter_as_user() {
    if (const sys::Fd wide =
            users_ && subordinate_ids_ ? make_namespace_with(*subordinate_ids_) : sys::Fd{}) {
        sys::check(::setns(wide.get(), CLONE_NEWUSER), "enter a user namespace");
        sys::check(::unshare(CLONE_NEWNS), "create a mount namespace");
        has_range_ = true;
        return;
    }
    const auto user = ::geteuid();
    const auto group = ::getegid();
    sys::check(::unshare(CLONE_NEWUSER | CLONE_NEWNS), "create a user namespace");
    cell::map_identity(user, group, users_ ? 0 : layout::user_id);
}

std::optional<unsigned> Identity::usual_user() const {
    if (!users_ || !has_range_ || users_->usual.id == 0) return separate_user_;
    return separate_user_.value_or(0) + users_->usual.id;
}

void Identity::become_cell_user() const {
    if (separate_user_) {
        const unsigned id = users_ ? 0 : layout::user_id;
        sys::check(::setgroups(kept_group_ ? 1 : 0, kept_group_ ? &*kept_group_ : nullptr),
                   "leave root's groups");
        sys::check(::setns(template_namespace_.get(), CLONE_NEWUSER), "enter the cells' user namespace");
        sys::check(::setresgid(id, id, id), "become the cells' group");
        sys::check(::setresuid(id, id, id), "become the cells' user");
    }
    if (!users_) cell::drop_all_privileges();
    cell::set_dumpable(true);  // Changing user cleared it, and a cell must write its own uid_map.
}

bool Identity::try_idmap(int tree, unsigned owner, std::optional<unsigned> group) {
    const auto user = usual_user();
    if (!separate_user_ || !user || owner == *user) return false;
    sys::Fd& swap = idmaps_[{owner, group}];
    const auto groups = group ? swap_map(*group, *user) : sys::format("0 0 {}", all_ids);
    if (!swap) swap = sys::make_user_namespace(swap_map(owner, *user), groups);
    return swap && sys::try_map_owners(tree, swap.get());
}

}  // namespace agentbox::levels
