#include "cell/init.hpp"

#include <unistd.h>

#include <csignal>

#include "cell/confine.hpp"
#include "cell/files.hpp"
#include "cell/program.hpp"
#include "cell/supervise.hpp"
#include "protocol/layout.hpp"
#include "sys/check.hpp"
#include "sys/file.hpp"
#include "sys/poll_set.hpp"
#include "sys/process.hpp"
#include "sys/tree.hpp"

namespace agentbox::cell {
namespace {

constexpr auto rehearsal_delay = std::chrono::milliseconds{1};

void leave_template(int socket) {
    sys::block_all_signals();  // The template's handlers would let the program interrupt init.
    sys::check(std::signal(SIGCHLD, SIG_DFL) == SIG_ERR ? -1 : 0, "reset SIGCHLD");
    sys::close_all_except({socket});
    const sys::Fd null = sys::open_path("/dev/null", O_RDWR);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) sys::redirect(null.get(), stream);
}

Materials receive_materials(protocol::ChannelFromCell& host, bool has_mounts) {
    const auto message = host.await();
    if (!message) ::_exit(0);
    const auto& build = std::get<protocol::Build>(*message);
    Materials materials;
    materials.needs_proc = build.needs_proc;
    materials.runs_compiled_code = build.runs_compiled_code;
    while (materials.cgroup_tasks.size() < build.cgroups)
        materials.cgroup_tasks.push_back(host.take_descriptor());
    for (const auto& at : build.inputs)
        materials.inputs.push_back({at, has_mounts ? host.take_descriptor() : sys::Fd{}});
    materials.folder = PrivateFolder{build.folder};
    return materials;
}

/// Forking the worker has made init's pages shared again. This takes them back while no caller is waiting.
void rehearse() {
    auto [one, other] = sys::make_socket_pair();
    protocol::ChannelToCell sender{std::move(one), protocol::Peer::trusted};
    protocol::ChannelFromCell receiver{std::move(other), protocol::Peer::trusted};
    sender.send(protocol::Start{.argv = {4, layout::python_script}, .cwd = layout::workspace});
    sys::PollSet events;
    events.watch(receiver.fd(), POLLIN, [&] { receiver.await(); });
    events.wait();
    sys::list_folder(".");
}

void live(const protocol::CellPlan& plan, protocol::ChannelFromCell& host, const WorkerMain& worker_main) {
    leave_template(host.fd());
    Materials materials = receive_materials(host, !plan.process);
    Retained retained = plan.process ? confine_without_namespaces(plan, materials) : confine(plan, materials);
    const View view = view_of(plan, materials);
    const PrivateFolder folder = std::exchange(materials, Materials{}).folder;
    Program program{plan, view, retained, worker_main};
    Observer observer{plan,
                      host,
                      Inspector{plan, view, retained.proc.get()},
                      std::move(program.listener),
                      std::move(retained.name_server),
                      folder.path()};
    host.send(protocol::Ready{});
    if (worker_main && !sys::wait_for(host.fd(), POLLIN, rehearsal_delay)) rehearse();

    auto start = receive_files(host, folder);
    if (!start) return Program::kill_all();
    if (plan.process) folder.relocate(*start, view.readable);
    if (start->collect != layout::workspace) sys::make_folders(start->collect);
    Watchdog watchdog{plan, retained.proc.get(), folder.path()};
    const auto ending =
        supervise(host, program, *start, plan.watchdog || plan.process ? &watchdog : nullptr, observer);
    host.post(ending);
    if (std::holds_alternative<protocol::Exit>(ending)) {
        send_files(host, *start, Program::kill_all);
        if (plan.process) sys::try_remove_tree(folder.path());
        host.post(protocol::Done{});
    }
    host.drain();
    // Exiting now would keep this core busy with the cell's teardown while the host reads the result.
    while (true) ::pause();
}

}  // namespace

void run_init(const protocol::CellPlan& plan, sys::Fd socket, const WorkerMain& worker_main) {
    protocol::ChannelFromCell host{std::move(socket), protocol::Peer::trusted};
    protocol::live_and_exit(host, [&] { live(plan, host, worker_main); });
}

}  // namespace agentbox::cell
