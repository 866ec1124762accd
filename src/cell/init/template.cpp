#include "cell/init/template.hpp"

#include <sched.h>
#include <unistd.h>

#include <csignal>

#include "base/sys/check.hpp"
#include "base/sys/process.hpp"
#include "cell/walls/confine.hpp"
#include "cell/walls/landlock.hpp"

namespace agentbox::cell {
namespace {

constexpr std::uint64_t cell_namespaces =
    CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;

protocol::Failure explain(const std::system_error& error) {
    if (error.code().value() != ENOSPC) return protocol::to_failure(error);
    return {protocol::Failure::Cause::busy,
            "cannot create a cell's namespaces: this host's limit on them is used up.\n"
            "  Raise the user.max_*_namespaces sysctls, or run fewer calls at once."};
}

void clone_cell(ChannelFromTemplate& spawner, const protocol::CloneCell& request,
                const protocol::CellPlan& plan, const InitHooks& hooks) {
    sys::Fd socket = spawner.take_descriptor();
    const sys::Fd cgroup = request.has_cgroup ? spawner.take_descriptor() : sys::Fd{};
    try {
        auto init = sys::clone_process(plan.has_namespaces() ? cell_namespaces : 0, cgroup.get());
        if (!init) run_init(plan, std::move(socket), hooks);
        spawner.post(protocol::CellCloned{request.id}, protocol::descriptor_list(std::move(init->handle)));
    } catch (const std::system_error& error) {
        spawner.post(protocol::CellFailed{request.id, explain(error)});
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
