#include "cell/walls/users.hpp"

#include <grp.h>
#include <sched.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/user_namespace.hpp"
#include "cell/walls/privileges.hpp"

namespace agentbox::cell {
namespace {

/// Docker's default set, without NET_RAW and MKNOD.
std::vector<int> roots_capabilities() {
    return {CAP_CHOWN,  CAP_DAC_OVERRIDE, CAP_FOWNER,  CAP_FSETID,           CAP_KILL,       CAP_SETGID,
            CAP_SETUID, CAP_SETPCAP,      CAP_SETFCAP, CAP_NET_BIND_SERVICE, CAP_SYS_CHROOT, CAP_AUDIT_WRITE};
}

std::string map_of_ids(const protocol::UserPlan& plan, unsigned usual) {
    // Each line must lie within one line of the outer map, which has root apart from the subordinate ids.
    if (!plan.is_pretended) return sys::format("0 0 1\n1 1 {}", layout::id_count - 1);
    return sys::format("{} 0 1", plan.grants_root ? 0 : usual);
}

}  // namespace

OwnUsers::OwnUsers(const protocol::UserPlan& plan)
    : plan_{plan},
      namespace_{
          sys::make_user_namespace(map_of_ids(plan, plan.usual.id), map_of_ids(plan, plan.usual.group))} {
    sys::check(namespace_.get(), "map the cell's users");
    settings_ = sys::open_path("/proc/sys", O_PATH);
}

void OwnUsers::enter() const {
    sys::check(::setns(namespace_.get(), CLONE_NEWUSER), "enter the cell's user namespace");
    // Nothing could then own a new namespace, even if init were made to let a forbidden call through.
    for (const char* kind : {"user", "mnt", "net", "pid", "ipc", "uts", "cgroup", "time"}) {
        if (!sys::try_write_setting(settings_.get(), sys::format("user/max_{}_namespaces", kind), "0") &&
            errno != ENOENT)
            sys::check(-1, "forbid new {} namespaces", kind);
    }
    auto kept = roots_capabilities();
    drop_bounding_set(plan_.grants_root ? kept : std::vector<int>{});
    // No program has these, and so none can trace init, or a worker that is not yet confined.
    kept.insert(kept.end(), {CAP_SYS_PTRACE, CAP_SYS_RESOURCE});
    // Loading a filter takes either this or no_new_privs, under which su and sudo would fail.
    if (plan_.grants_root) kept.push_back(CAP_SYS_ADMIN);
    keep_only_capabilities(kept);
    if (!plan_.grants_root) refuse_new_privileges();
}

void keep_only_roots_capabilities() {
    keep_only_capabilities(roots_capabilities());
}

void become_user(const protocol::UserPlan& plan, const protocol::Account& account) {
    if (!plan.is_pretended) {
        const auto& [name, id, group, other_groups, home] = account;
        std::vector<gid_t> groups =
            other_groups;  // With its own, or a set-gid program would let it leave that.
        if (std::ranges::count(groups, group) == 0) groups.push_back(group);
        sys::check(::setgroups(groups.size(), groups.data()), "join the groups of user {}", id);
        sys::check(::setresgid(group, group, group), "become group {}", group);
        sys::check(::setresuid(id, id, id), "become user {}", id);  // This drops all but root's capabilities.
    }
    if (!plan.grants_root) drop_capabilities();
    set_dumpable(true);  // Changing user cleared it.
}

}  // namespace agentbox::cell
