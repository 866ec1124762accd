#include "levels/gvisor/gvisor_walls.hpp"

#include <sched.h>
#include <unistd.h>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "cell/walls/loopback.hpp"
#include "cell/walls/privileges.hpp"

namespace agentbox::cell {

Retained confine_around_gvisor(const protocol::CellPlan& plan, const Materials& materials) {
    Retained retained;
    sys::check(::setsid(), "start a session");
    map_identity(layout::user_id, layout::user_id);
    mount_scratch(plan, true);
    sys::mount_proc("/proc");  // runsc writes its maps there.
    sys::mount_new("tmpfs", layout::engine_state, MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=700,size=4m");
    raise_loopback(!plan.proxied_ports.empty());
    if (Provisions::are_in(plan)) retained.provisions = std::make_unique<Provisions>(plan);
    mount_inputs(materials.inputs);
    join_cgroups(materials.cgroup_tasks);
    apply_rlimits(plan);
    drop_bounding_set();
    drop_capabilities();
    set_dumpable(false);
    return retained;
}

/// It starts as the root of a kernel that has nothing else, and to which the outer cell's files are root's.
Retained confine_in_gvisor(const protocol::CellPlan& plan, const Materials& materials) {
    Retained retained{sys::open_path("/proc/self/oom_score_adj", O_RDWR),
                      sys::open_path("/proc", O_RDONLY | O_DIRECTORY)};
    for (const char* device : {"/dev/fuse", "/dev/net/tun"}) ::unlink(device);
    const sys::Fd own = sys::open_path("/proc/self", O_RDONLY | O_DIRECTORY);
    // The program owns the settings in the first /proc, and older releases cannot remount it.
    sys::mount_new(plan.proc || materials.needs_proc ? "proc" : "tmpfs", "/proc", MS_RDONLY);
    if (plan.proxied_ports.empty()) try_adding_address_of_host_name();
    sys::check(::unshare(CLONE_NEWUSER), "create a user namespace");
    if (::faccessat(own.get(), "setgroups", F_OK, 0) == 0)  // Older releases have none, and need none.
        sys::write_setting(own.get(), "setgroups", "deny");
    for (const char* map : {"uid_map", "gid_map"})
        sys::write_setting(own.get(), map, sys::format("{} 0 1", layout::user_id));
    set_rlimit(RLIMIT_CORE, 0, "core dumps");
    raise_stack_limit(plan.limits);
    drop_bounding_set();
    drop_capabilities();
    set_dumpable(false);
    load_filter(plan.allowlist);
    if (!materials.is_session) load_filter(plan.denylist);
    return retained;
}

}  // namespace agentbox::cell
