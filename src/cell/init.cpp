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
#include "sys/process.hpp"

namespace agentbox::cell {
namespace {

void leave_template(int socket) {
    sys::block_all_signals();  // The template's handlers would let the program interrupt init.
    sys::check(std::signal(SIGCHLD, SIG_DFL) == SIG_ERR ? -1 : 0, "reset SIGCHLD");
    sys::close_all_except({socket});
    const sys::Fd null = sys::open_path("/dev/null", O_RDWR);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) sys::redirect(null.get(), stream);
}

Materials receive_materials(protocol::ChannelFromCell& host) {
    const auto message = host.await();
    if (!message) ::_exit(0);
    const auto& build = std::get<protocol::Build>(*message);
    Materials materials;
    materials.runs_compiled_code = build.runs_compiled_code;
    while (materials.cgroup_tasks.size() < build.cgroups)
        materials.cgroup_tasks.push_back(host.take_descriptor());
    for (const auto& at : build.inputs) materials.inputs.push_back({at, host.take_descriptor()});
    return materials;
}

void live(const protocol::CellPlan& plan, protocol::ChannelFromCell& host, const WorkerMain& worker_main) {
    leave_template(host.fd());
    Retained retained = confine(plan, receive_materials(host));
    Program program{plan, std::move(retained.oom_score), worker_main};
    host.send(protocol::Ready{});

    const auto start = receive_files(host);
    if (!start) return;
    if (start->collect != layout::workspace) sys::make_folders(start->collect);
    const auto ending = supervise(host, program, *start, plan, retained.proc.get());
    host.post(ending);
    if (std::holds_alternative<protocol::Exit>(ending)) {
        send_files(host, *start);
        host.post(protocol::Done{});
    }
    host.drain();
}

}  // namespace

void run_init(const protocol::CellPlan& plan, sys::Fd socket, const WorkerMain& worker_main) {
    protocol::ChannelFromCell host{std::move(socket), protocol::Peer::trusted};
    protocol::live_and_exit(host, [&] { live(plan, host, worker_main); });
}

}  // namespace agentbox::cell
