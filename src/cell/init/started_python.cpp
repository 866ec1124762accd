#include "cell/init/started_python.hpp"

#include <unistd.h>

#include "base/protocol/layout.hpp"
#include "base/protocol/spawner_messages.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "cell/init/supervisor.hpp"

namespace agentbox::cell {
namespace {

constexpr auto longest_start = std::chrono::seconds{10};

/// What a worker still needs of the plan once it is confined, and has become its user.
protocol::CellPlan plan_for_started_worker(const protocol::CellPlan& plan) {
    return {.limits = {.program_rlimits = plan.limits.program_rlimits},
            .observe = plan.observe,
            .watchdog = plan.watchdog};
}

}  // namespace

WorkerMain exec_of_python(const protocol::CellPlan& plan, const protocol::PythonPlan& python) {
    sys::create_file(layout::python_script, python.script);
    return [&](Worker& worker) {
        protocol::Start start{.argv = python.argv,
                              .environment = python.environment,
                              .cwd = layout::workspace,
                              .account = plan.usual_account()};
        if (start.account) add_account_variables(start.environment, *start.account);
        worker.apply_start(start);
        worker.keep_socket_as(protocol::helper_socket);
        worker.exec(start);
    };
}

void await_started_python(const protocol::CellPlan& plan, Program& program, Observer& observer) {
    protocol::Channel<protocol::ToTemplate, protocol::FromCell> python{sys::duplicate(program.socket()),
                                                                       protocol::Peer::hostile};
    python.send(plan_for_started_worker(plan));
    const auto deadline = sys::Clock::now() + longest_start;
    std::optional<protocol::FromCell> answer;
    for (bool is_open = true; is_open && !answer && sys::Clock::now() < deadline; answer = python.next()) {
        sys::PollSet events;
        observer.watch(events);
        events.watch(python.fd(), POLLIN, [&] { is_open = python.fill(); });
        events.wake_at(deadline);
        events.wait();
    }
    if (!answer || !std::holds_alternative<protocol::Ready>(*answer))
        throw HostError{"the image's Python cannot be started ahead of a call"};
    sys::check(::unlink(layout::python_script), "remove {}", layout::python_script);
}

}  // namespace agentbox::cell
