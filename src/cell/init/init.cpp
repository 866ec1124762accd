#include "cell/init/init.hpp"

#include <unistd.h>

#include <csignal>

#include "base/sys/file.hpp"
#include "base/sys/process.hpp"
#include "cell/init/call.hpp"
#include "cell/session/session.hpp"
#include "cell/walls/confine.hpp"

namespace agentbox::cell {

void reset_inherited_state(int socket) {
    sys::block_all_signals();  // The template's handlers would let the program interrupt init.
    sys::set_signal(SIGCHLD, SIG_DFL);
    sys::close_all_except({socket});
    const sys::Fd null = sys::open_path("/dev/null", O_RDWR);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) sys::redirect(null.get(), stream);
}

CellResources receive_resources(protocol::ChannelFromCell& host, bool has_mounts) {
    const auto message = host.await();
    if (!message) ::_exit(0);
    const auto& build = std::get<protocol::Build>(*message);
    CellResources resources;
    resources.needs_proc = build.needs_proc;
    resources.runs_compiled_code = build.runs_compiled_code;
    while (resources.cgroup_tasks.size() < build.cgroups)
        resources.cgroup_tasks.push_back(host.take_descriptor());
    for (const auto& at : build.inputs)
        resources.inputs.push_back({at, has_mounts ? host.take_descriptor() : sys::Fd{}});
    while (resources.layers.size() < build.layers) resources.layers.push_back(host.take_descriptor());
    if (build.has_report) resources.report = host.take_descriptor();
    resources.is_session = build.is_session;
    resources.folder = PrivateFolder{build.folder};
    return resources;
}

void serve(const protocol::CellPlan& plan, CellResources resources, InitHandles handles,
           protocol::ChannelFromCell& host, const WorkerMain& worker_main) {
    CellContext cell{plan, view_of(plan, resources), std::move(handles), resources.folder};
    const bool is_session = std::exchange(resources, CellResources{}).is_session;
    is_session ? session::serve(cell, host, worker_main) : serve_call(cell, host, worker_main);
    host.drain();
    // Exiting now would keep this core busy with the cell's teardown while the host reads the result.
    while (true) ::pause();
}

void run_init(const protocol::CellPlan& plan, sys::Fd socket, const InitHooks& hooks) {
    protocol::ChannelFromCell host{std::move(socket), protocol::Peer::trusted};
    protocol::run_and_exit(host, [&] {
        reset_inherited_state(host.fd());
        CellResources resources = receive_resources(host, plan.has_own_mounts());
        if (hooks.bridge) return hooks.bridge(plan, std::move(resources), host);
        InitHandles handles =
            plan.has_namespaces() ? confine(plan, resources) : confine_without_namespaces(plan, resources);
        serve(plan, std::move(resources), std::move(handles), host, hooks.worker_main);
    });
}

}  // namespace agentbox::cell
