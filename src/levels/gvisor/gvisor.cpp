#include "levels/gvisor/gvisor.hpp"

#include <sched.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/text.hpp"
#include "cell/init/init.hpp"
#include "cell/walls/loopback.hpp"
#include "cell/walls/privileges.hpp"

namespace agentbox::cell {
namespace {

/// Under gVisor, `confine` has two halves. This is the outer cell's, which has all the mounts.
InitHandles confine_around_gvisor(const protocol::CellPlan& plan, const CellResources& resources) {
    InitHandles handles;
    sys::check(::setsid(), "start a session");
    map_identity(layout::user_id, layout::user_id);
    handles.mounts = mount_writable_places(plan, resources);
    sys::mount_proc("/proc");  // runsc writes its maps there.
    sys::mount_new("tmpfs", layout::engine_state, MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=700,size=4m");
    raise_loopback(!plan.proxied_ports.empty());
    if (EgressSetup::is_needed_by(plan)) handles.egress = std::make_unique<EgressSetup>(plan);
    mount_inputs(plan, resources, handles.mounts);
    join_cgroups(resources.cgroup_tasks);
    apply_rlimits(plan);
    drop_bounding_set();
    drop_capabilities();
    set_dumpable(false);
    return handles;
}

/// The inner half. Init starts as gVisor's root and only process, and the outer cell's files appear as
/// root's.
InitHandles confine_in_gvisor(const protocol::CellPlan& plan, const CellResources& resources) {
    InitHandles handles{sys::open_path("/proc/self/oom_score_adj", O_RDWR),
                        sys::open_path("/proc", O_RDONLY | O_DIRECTORY)};
    for (const char* device : {"/dev/fuse", "/dev/net/tun"}) ::unlink(device);
    const sys::Fd own = sys::open_path("/proc/self", O_RDONLY | O_DIRECTORY);
    // The program owns the settings in the first /proc, and older releases cannot remount it.
    sys::mount_new(plan.proc || resources.needs_proc ? "proc" : "tmpfs", "/proc", MS_RDONLY);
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
    if (!resources.is_session) load_filter(plan.denylist);
    return handles;
}

}  // namespace
}  // namespace agentbox::cell

namespace agentbox::levels {
namespace {

using Json = nlohmann::json;
using Descriptors = std::vector<sys::Fd>;

struct Setup {
    protocol::CellPlan plan;
    std::vector<std::string> inputs;
    bool needs_proc = false;
    bool is_session = false;
    AGENTBOX_FIELDS(plan, inputs, needs_proc, is_session)
};

/// gVisor caches the root as if nothing else changed it, so each place that can change gets a mount of its
/// own.
Json mounts_for(const Setup& setup) {
    Json mounts = Json::array();
    const auto bind = [&](const std::string& place, const char* access) {
        if (!sys::is_utf8(place)) throw PolicyError{R"(read: isolation = "gvisor" needs paths in UTF-8)"};
        mounts.push_back({{"destination", place},
                          {"type", "bind"},
                          {"source", place},
                          {"options", {"rbind", access, "nosuid", "nodev"}}});
    };
    for (const char* place : layout::scratch) bind(place, "rw");
    for (const auto& place : setup.inputs) bind(place, "ro");
    if (setup.plan.has_secret_files) bind(layout::secret_files, "ro");
    for (const char* place : {layout::engine_state, "/sys"})
        mounts.push_back({{"destination", place}, {"type", "tmpfs"}, {"options", Json::array({"ro"})}});
    return mounts;
}

void write_bundle(const Setup& setup) {
    Json command = layout::guest_command;
    command.push_back("gvisor");
    // To mount, to map root, and to add an address.
    const Json needed = Json::array({"CAP_SYS_ADMIN", "CAP_SETFCAP", "CAP_NET_ADMIN"});
    const Json config{
        {"ociVersion", "1.0.2"},
        {"root", {{"path", "/"}}},  // It is read-only already, and locked against runsc's remount.
        {"hostname", layout::host_name},
        {"process",
         {{"args", command},
          {"cwd", layout::workspace},
          {"user", {{"uid", 0}, {"gid", 0}}},
          {"capabilities", {{"bounding", needed}, {"effective", needed}, {"permitted", needed}}},
          {"noNewPrivileges", true}}},
        {"mounts", mounts_for(setup)},
        {"linux", Json::object()}};
    sys::create_file(sys::join(layout::engine_state, "config.json"), config.dump());
}

}  // namespace

void bridge_to_gvisor(const BridgePlan& plan, cell::CellResources resources,
                      protocol::ChannelFromCell& host) {
    const auto egress = cell::confine_around_gvisor(plan.outer, resources).egress;
    Setup setup{plan.inner.cell, {}, resources.needs_proc, resources.is_session};
    for (const auto& input : std::exchange(resources, {}).inputs) setup.inputs.push_back(input.at);
    write_bundle(setup);

    auto [ours, theirs] = sys::make_socket_pair();
    EngineProcess runsc{plan.engine_argv, std::move(theirs), STDIN_FILENO};
    protocol::Channel<Setup, Setup> first{std::move(ours), protocol::Peer::hostile};
    first.send(setup);

    Forwarder forwarder{
        host, first.release(), [&](protocol::ToCell& message) -> std::optional<Descriptors> {
            if (carries_a_stream(message) || std::holds_alternative<protocol::InputFile>(message))
                return protocol::descriptor_list(host.take_descriptor());
            if (const auto* secret = std::get_if<protocol::PutSecret>(&message)) {
                egress->put_secret(*secret);
            } else if (std::holds_alternative<protocol::ConnectProxy>(message)) {
                egress->connect_proxy(host.take_descriptor());
            } else {
                return Descriptors{};
            }
            return std::nullopt;
        }};
    while (!forwarder.is_over()) {
        sys::PollSet events;
        runsc.watch(events);
        forwarder.watch(events);
        if (egress) egress->watch(events);
        events.wait();
    }
    if (!forwarder.cell_has_replied()) runsc.throw_early_exit("runsc");
}

void run_gvisor_init() {
    if (::getpid() != 1) throw HostError{"it is not the first process of a guest"};
    protocol::Channel<Setup, Setup> first{sys::duplicate(STDIN_FILENO), protocol::Peer::trusted};
    const auto setup = first.await();  // Nothing follows it until the cell is ready.
    if (!setup) ::_exit(0);
    protocol::ChannelFromCell host{first.release(), protocol::Peer::trusted};
    protocol::run_and_exit(host, [&] {
        cell::reset_inherited_state(host.fd());
        cell::CellResources resources{.needs_proc = setup->needs_proc, .is_session = setup->is_session};
        for (const auto& place : setup->inputs) resources.inputs.push_back({place, {}});
        auto handles = cell::confine_in_gvisor(setup->plan, resources);
        cell::serve(setup->plan, std::move(resources), std::move(handles), host);
    });
}

}  // namespace agentbox::levels
