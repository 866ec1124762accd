#include "cell/walls/confine.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/process.hpp"
#include "cell/init/memory_meter.hpp"
#include "cell/observe/name_server.hpp"
#include "cell/walls/image_root.hpp"
#include "cell/walls/loopback.hpp"
#include "cell/walls/privileges.hpp"
#include "cell/walls/users.hpp"

namespace agentbox::cell {
namespace {

long try_load_filter(const std::string& filter, unsigned flags) {
    const sock_fprog program{static_cast<unsigned short>(filter.size() / sizeof(sock_filter)),
                             reinterpret_cast<sock_filter*>(const_cast<char*>(filter.data()))};
    return ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

long load_filter(const std::string& filter, unsigned flags) {
    return sys::check(try_load_filter(filter, flags), "load the seccomp filter");
}

sys::Fd load_filter_with_listener(const std::string& filter) {
    constexpr unsigned only_kills_interrupt = 1U << 5U;  // SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, in 5.19.
    const auto listener = try_load_filter(filter, SECCOMP_FILTER_FLAG_NEW_LISTENER | only_kills_interrupt);
    return sys::Fd{listener >= 0 ? listener : load_filter(filter, SECCOMP_FILTER_FLAG_NEW_LISTENER)};
}

/// A new user namespace would give capabilities. This holds even if init were made to let a forbidden call
/// through.
void forbid_user_namespaces() {
    sys::write_setting(AT_FDCWD, "/proc/sys/user/max_user_namespaces", "0");
}

std::optional<OwnUsers> map_users(const protocol::CellPlan& plan) {
    if (plan.users) return OwnUsers{*plan.users};
    map_identity(layout::user_id, layout::user_id);
    forbid_user_namespaces();
    return std::nullopt;
}

/// Init reads these, although they are outside the cell's root.
std::vector<int> folders_to_read(const InitHandles& handles) {
    const Mounts& mounts = handles.mounts;
    std::vector<int> folders{handles.proc.get(), mounts.storage.get()};
    for (const auto* overlay : {&mounts.root, &mounts.workspace}) {
        if (*overlay) folders.insert(folders.end(), {(*overlay)->upper.get(), (*overlay)->lower.get()});
    }
    for (const auto& overlay : mounts.writes) folders.push_back(overlay.upper.get());
    return folders;
}

/// A Landlock rule needs its folder to exist, and a late overlay does not yet. So there init may write
/// wherever the mounts let it, and the worker adds the usual rules. See restrict_program_paths.
View view_for_init(const protocol::CellPlan& plan, const CellResources& resources, const Mounts& mounts) {
    View view = view_of(plan, resources, mounts);
    if (resources.late_folders == protocol::LateFolders::overlay) view.writable.emplace_back("/");
    return view;
}

/// Whether the kernel will have to choose among the processes of a session when its memory runs out.
bool needs_oom_scores(const protocol::CellPlan& plan, const CellResources& resources) {
    return resources.is_session && plan.limits.memory && !plan.watchdog;
}

/// Lets the program bind ports below 1024 in the cell's own network, as Docker does.
void allow_low_ports() {
    sys::write_setting(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
}

}  // namespace

void load_filter(const std::string& filter) {
    load_filter(filter, 0);
}

/// Joins the v1 groups. Under v2, init was cloned into its group.
void join_cgroups(const std::vector<sys::Fd>& tasks) {
    for (const auto& file : tasks) sys::check(::write(file.get(), "0", 1), "join a cgroup");
}

void raise_stack_limit(const protocol::LimitPlan& limits) {
    rlimit stack{};
    sys::check(::getrlimit(RLIMIT_STACK, &stack), "read the limit on the stack");
    stack.rlim_cur = std::min<rlim_t>(limits.stack.value_or(stack.rlim_cur), stack.rlim_max);
    sys::check(::setrlimit(RLIMIT_STACK, &stack), "raise the limit on the stack");
}

void apply_rlimits(const protocol::CellPlan& plan) {
    set_rlimit(RLIMIT_CORE, 1, "core dumps");  // A piped core_pattern ignores 0.
    raise_stack_limit(plan.limits);
    set_rlimit(RLIMIT_RTPRIO, 0, "real-time priority");
    set_rlimit(RLIMIT_NICE, 0, "priority");
    if (plan.has_task_rlimit()) set_rlimit(RLIMIT_NPROC, plan.limits.tasks.value_or(0), "processes");
}

void confine_template(const protocol::CellPlan& plan) {
    if (plan.has_allowlist()) load_filter(plan.allowlist);
}

InitHandles confine(const protocol::CellPlan& plan, const CellResources& resources) {
    InitHandles handles;
    sys::check(::setsid(), "start a session");  // kill(0) reaches a process group across pid namespaces.
    const auto own_users = map_users(plan);
    allow_low_ports();
    handles.oom_score = sys::open_path("/proc/self/oom_score_adj", O_RDWR);  // The new /proc/1 is read-only.
    if (needs_oom_scores(plan, resources)) handles.writable_proc = try_mounting_writable_proc();
    const bool has_late_folders = resources.late_folders != protocol::LateFolders::none;
    auto reopened = has_late_folders ? reopen_root(plan) : std::vector<std::string>{};
    mount_proc(plan);
    handles.mounts =
        mount_writable_places(plan, resources, !plan.only_runtime || resources.runs_compiled_code);
    handles.mounts.reopened = std::move(reopened);
    mount_terminals(plan);
    handles.proc = sys::open_path("/proc", O_RDONLY | O_DIRECTORY);
    handles.load_average = sys::open_path("/proc/loadavg", O_RDONLY);
    mask_proc(plan, plan.proc || resources.needs_proc);
    const bool is_proxied = !plan.proxied_ports.empty();
    raise_loopback(is_proxied);
    if (EgressSetup::is_needed_by(plan)) handles.egress = std::make_unique<EgressSetup>(plan);
    if (plan.observe.enabled && !is_proxied) handles.name_server = bind_name_server();
    if (plan.watchdog) handles.socket_diagnostics = open_socket_diagnostics();
    if (!has_late_folders) mount_inputs(plan, resources, handles.mounts);
    join_cgroups(resources.cgroup_tasks);
    sys::check(::unshare(CLONE_NEWCGROUP), "create a cgroup namespace");  // Rooted in those groups.
    apply_rlimits(plan);
    if (has_late_folders) handles.late_mounter = std::make_unique<LateMounter>(plan);
    own_users ? own_users->enter() : drop_all_privileges();
    set_dumpable(false);  // The program may have the same user as init.
    // After the mounts: Landlock forbids any more.
    restrict_paths(plan, view_for_init(plan, resources, handles.mounts), folders_to_read(handles),
                   handles.egress ? handles.egress->folder() : -1, handles.writable_proc.get());
    // The denylist comes last, here or in `confine_worker`.
    if (!plan.has_listener() && !resources.is_session) load_filter(plan.denylist);
    return handles;
}

InitHandles confine_without_namespaces(const protocol::CellPlan& plan, const CellResources& resources) {
    join_cgroups(resources.cgroup_tasks);
    sys::check(::setsid(), "start a session");
    InitHandles handles{sys::open_path("/proc/self/oom_score_adj", O_RDWR),
                        sys::open_path("/proc", O_RDONLY | O_DIRECTORY)};
    if (plan.watchdog) handles.socket_diagnostics = open_socket_diagnostics();
    if (needs_oom_scores(plan, resources)) handles.writable_proc = sys::duplicate(handles.proc.get());
    resources.folder.create();
    apply_rlimits(plan);
    drop_capabilities();
    enter_signal_scope();
    end_scope_on_sigterm();
    return handles;
}

sys::Fd confine_worker(const protocol::CellPlan& plan, const View& view) {
    if (!plan.has_namespaces()) {
        sys::set_signal(SIGTERM, SIG_DFL);
        if (plan.limits.disk) set_rlimit(RLIMIT_FSIZE, *plan.limits.disk, "file size");
        restrict_to_view(plan, view);  // Its own scope, so it cannot signal or trace init.
    }
    if (plan.has_listener()) return load_filter_with_listener(plan.denylist);
    load_filter(plan.denylist);
    return {};
}

View view_of(const protocol::CellPlan& plan, const CellResources& resources, const Mounts& mounts) {
    View view{{"/"},
              plan.image_root ? writable_places_in_image(plan) : resources.folder.places(),
              plan.under_scratch,
              plan.has_writable_proc()};
    if (plan.users)
        view.writable.emplace_back("/dev/pts");  // su and tmux change a terminal's owner and mode.
    if (mounts.workspace) view.writable.push_back(mounts.workspace->at);
    for (const auto& folder : mounts.writes) view.writable.push_back(folder.at);
    if (resources.store_folder.tree) view.writable.push_back(resources.store_folder.at);
    view.read_only.insert(view.read_only.end(), mounts.git_files.begin(), mounts.git_files.end());
    if (plan.image_root)
        view.read_only.insert(view.read_only.end(), layout::own_mounts_in_image.begin(),
                              layout::own_mounts_in_image.end());
    if (plan.image_root && plan.has_secret_files) view.read_only.emplace_back(layout::secret_files);
    if (!plan.has_own_mounts()) view.readable = plan.host_paths().readable;
    for (const auto& input : resources.inputs)
        (plan.has_own_mounts() ? view.read_only : view.readable).push_back(input.at);
    return view;
}

}  // namespace agentbox::cell
