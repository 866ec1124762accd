#include "cell/confine.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cell/landlock.hpp"
#include "cell/loopback.hpp"
#include "cell/privileges.hpp"
#include "protocol/layout.hpp"
#include "sys/check.hpp"
#include "sys/file.hpp"

namespace agentbox::cell {
namespace {

/// A v2 group was joined at birth. The namespace comes afterwards, so that it is rooted in these groups.
void enter_cgroups(const std::vector<sys::Fd>& tasks) {
    for (const auto& file : tasks) sys::check(::write(file.get(), "0", 1), "join a cgroup");
    sys::check(::unshare(CLONE_NEWCGROUP), "create a cgroup namespace");
}

void apply_rlimits(const protocol::CellPlan& plan) {
    set_rlimit(RLIMIT_CORE, 1, "core dumps");  // A piped core_pattern ignores 0.
    set_rlimit(RLIMIT_RTPRIO, 0, "real-time priority");
    set_rlimit(RLIMIT_NICE, 0, "priority");
    if (plan.watchdog && plan.limits.tasks) set_rlimit(RLIMIT_NPROC, *plan.limits.tasks, "processes");
}

void load_filter(const std::string& filter) {
    const sock_fprog program{static_cast<unsigned short>(filter.size() / sizeof(sock_filter)),
                             reinterpret_cast<sock_filter*>(const_cast<char*>(filter.data()))};
    sys::check(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program), "load the seccomp filter");
}

}  // namespace

Retained confine(const protocol::CellPlan& plan, const Materials& materials) {
    Retained retained;
    enter_cgroups(materials.cgroup_tasks);
    sys::check(::setsid(), "start a session");  // kill(0) reaches a process group across pid namespaces.
    map_identity(layout::user_id, layout::user_id);
    retained.oom_score = sys::open_path("/proc/self/oom_score_adj", O_RDWR);  // The new /proc is read-only.
    mount_scratch(plan, !plan.only_runtime || materials.runs_compiled_code);
    mount_terminals();
    retained.proc = mount_proc(plan);
    mount_inputs(materials.inputs);
    raise_loopback();
    apply_rlimits(plan);
    drop_bounding_set();
    drop_capabilities();
    set_dumpable(false);                                 // The program has the same user as init.
    restrict_paths(plan.landlock, retained.proc.get());  // After the mounts: Landlock forbids any more.
    load_filter(plan.filter);                            // Last: it refuses the calls above.
    return retained;
}

}  // namespace agentbox::cell
