#include "cell/init/init.hpp"

#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <memory>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/process.hpp"
#include "cell/files/write_back.hpp"
#include "cell/init/call.hpp"
#include "cell/session/session.hpp"
#include "cell/walls/landlock.hpp"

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
    return take_resources(std::get<protocol::Build>(*message), host, has_mounts);
}

CellResources take_resources(const protocol::Build& build, protocol::ChannelFromCell& host, bool has_mounts) {
    CellResources resources;
    resources.late_folders = build.late_folders;
    resources.python = build.python;
    resources.needs_proc = build.needs_proc;
    resources.runs_compiled_code = build.runs_compiled_code;
    while (resources.cgroup_tasks.size() < build.cgroups)
        resources.cgroup_tasks.push_back(host.take_descriptor());
    for (const auto& at : build.inputs)
        resources.inputs.push_back({at, has_mounts ? host.take_descriptor() : sys::Fd{}});
    const auto take_layers = [&](const std::string& at, std::size_t count) {
        LayeredFolder folder{at, {}};
        while (folder.layers.size() < count) folder.layers.push_back(host.take_descriptor());
        return folder;
    };
    resources.workspace = take_layers(build.workspace, build.layers);
    for (const auto& [at, layers] : build.writes) resources.writes.push_back(take_layers(at, layers));
    if (build.has_image) resources.image = host.take_descriptor();
    if (build.has_storage) resources.storage = host.take_descriptor();
    if (!build.store_folder.empty()) resources.store_folder = {build.store_folder, host.take_descriptor()};
    if (build.has_report) resources.report = host.take_descriptor();
    resources.is_session = build.is_session;
    resources.folder = PrivateFolder{build.folder};
    return resources;
}

void serve(const protocol::CellPlan& plan, CellResources resources, InitHandles handles,
           protocol::ChannelFromCell& host, const WorkerMain& worker_main) {
    View view = view_of(plan, resources, handles.mounts);
    CellContext cell{plan, std::move(view), std::move(handles), resources.folder,
                     resources.folder.path() + resources.workspace.at};
    if (!cell.handles.mounts.writes.empty()) cell.write_back = std::make_shared<WriteBack>(cell);
    const auto python = std::move(resources.python);
    const bool is_session = std::exchange(resources, CellResources{}).is_session;
    is_session ? session::serve(cell, host, worker_main) : serve_call(cell, host, worker_main, python);
    host.drain();
    // Exiting now would keep this core busy with the cell's teardown while the host reads the result.
    while (true) ::pause();
}

protocol::Failure explain_build_failure(const protocol::CellPlan& plan, const std::exception& error) {
    const auto* system = dynamic_cast<const std::system_error*>(&error);
    if (!plan.limits.quota || system == nullptr || system->code().value() != EAGAIN)
        return protocol::to_failure(error);
    return {protocol::Failure::Cause::busy,
            "cannot start a cell: its tenant has no room for another process. Raise tenants.processes"};
}

void run_init(const protocol::CellPlan& plan, sys::Fd socket, const InitHooks& hooks) {
    protocol::ChannelFromCell host{std::move(socket), protocol::Peer::trusted};
    const auto life = [&] {
        reset_inherited_state(host.fd());
        CellResources resources = receive_resources(host, plan.has_own_mounts());
        if (hooks.bridge) return hooks.bridge(plan, std::move(resources), host);
        InitHandles handles =
            plan.has_namespaces() ? confine(plan, resources) : confine_without_namespaces(plan, resources);
        serve(plan, std::move(resources), std::move(handles), host, hooks.worker_main);
    };
    protocol::run_and_exit(host, [&] {
        try {
            life();
        } catch (const std::system_error& error) {
            host.send(explain_build_failure(plan, error));
        }
    });
}

namespace {

constexpr std::uint64_t cell_namespaces =
    CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;

/// A cell that has users gets its user namespace last. See cell/walls/users.hpp.
std::uint64_t namespaces_for(const protocol::CellPlan& plan) {
    if (!plan.has_namespaces()) return 0;
    return cell_namespaces | (plan.users ? 0 : CLONE_NEWUSER);
}

/// ENOSPC means that namespaces are used up only here. Later it can mean a full disk.
protocol::Failure explain_clone_failure(const protocol::CellPlan& plan, const std::system_error& error) {
    if (error.code().value() != ENOSPC) return explain_build_failure(plan, error);
    return {protocol::Failure::Cause::busy,
            "cannot create a cell's namespaces: this host's limit on them is used up.\n"
            "  Raise the user.max_*_namespaces sysctls, or run fewer calls at once."};
}

void clone_cell(ChannelFromTemplate& spawner, const protocol::CloneCell& request,
                const protocol::CellPlan& plan, const InitHooks& hooks) {
    sys::Fd socket = spawner.take_descriptor();
    const sys::Fd cgroup = request.has_cgroup ? spawner.take_descriptor() : sys::Fd{};
    try {
        auto init = sys::clone_process(namespaces_for(plan), cgroup.get());
        if (!init) run_init(plan, std::move(socket), hooks);
        spawner.post(protocol::CellCloned{request.id}, protocol::descriptor_list(std::move(init->handle)));
    } catch (const std::system_error& error) {
        spawner.post(protocol::CellFailed{request.id, explain_clone_failure(plan, error)});
    }
    spawner.drain();
}

}  // namespace

void serve_cells(ChannelFromTemplate& spawner, const protocol::TemplateReady& ready, const InitHooks& hooks) {
    const auto first = spawner.await();
    if (!first) ::_exit(0);
    const auto& plan = std::get<protocol::CellPlan>(*first);
    confine_template(plan);
    if (!plan.has_own_pids()) {
        end_scope_on_sigterm();
        end_scope_if_a_child_is_killed();
    } else {
        sys::set_signal(SIGCHLD, SIG_IGN);  // The kernel then reaps each init.
    }
    spawner.send(ready);
    while (const auto request = spawner.await()) {
        clone_cell(spawner, std::get<protocol::CloneCell>(*request), plan, hooks);
    }
    ::_exit(0);
}

}  // namespace agentbox::cell
