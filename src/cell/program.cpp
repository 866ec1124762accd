#include "cell/program.hpp"

#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "cell/privileges.hpp"
#include "cell/scope.hpp"
#include "sys/check.hpp"
#include "sys/file.hpp"
#include "sys/process.hpp"

namespace agentbox::cell {
namespace {

[[noreturn]] void become_worker(const protocol::CellPlan& plan, const View& view, sys::Fd control,
                                std::array<int, 3> streams, const WorkerMain& worker_main) {
    const int control_number = control.get();
    Worker worker{plan, view, std::move(control)};
    try {
        int number = 0;
        for (const int stream : streams) sys::redirect(stream, number++);
        sys::close_all_except({control_number});
        set_dumpable(true);  // Or its own /proc files would be closed to it.
        if (plan.process) worker.confine();
        sys::unblock_all_signals();
        worker_main(worker);
    } catch (const std::exception& error) {
        worker.fail(protocol::to_failure(error));
    }
    ::_exit(1);
}

sys::Fd watch_children() {
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    return sys::Fd{sys::check(::signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK), "watch child processes")};
}

}  // namespace

Program::Program(const protocol::CellPlan& plan, const View& view, sys::Fd oom_score,
                 const WorkerMain& worker_main)
    : child_events_{watch_children()} {
    auto [in, out, err] = std::array{sys::make_pipe(), sys::make_pipe(), sys::make_pipe()};
    auto [ours, theirs] = sys::make_socket_pair();

    // The worker inherits the highest score, so that running out of memory spares init if it can.
    const std::string own_score = sys::read_all(oom_score.get());
    sys::write_all(oom_score.get(), "1000");
    pid_ = sys::check(::fork(), "fork the program");
    if (pid_ == 0) {
        become_worker(plan, view, std::move(theirs), {in.read.get(), out.write.get(), err.write.get()},
                      worker_main);
    }
    sys::write_all(oom_score.get(), own_score);

    theirs.close();
    auto& worker =
        worker_.emplace(std::move(ours), protocol::Peer::trusted);  // It closes before the program runs.
    if (plan.process) {
        const auto report =
            worker.await().value_or(protocol::Failure{.message = "the worker ended before it was confined"});
        if (const auto* failure = std::get_if<protocol::Failure>(&report)) throw HostError{failure->message};
        listener = worker.take_descriptor();
    }
    input = std::move(in.write);
    outputs = {std::move(out.read), std::move(err.read)};
    for (const int fd : {input.get(), outputs[0].get(), outputs[1].get()}) sys::set_nonblocking(fd);
}

void Program::start(const protocol::Start& start) {
    if (worker_) worker_->send(start);
}

std::optional<int> Program::reap() {
    signalfd_siginfo event{};
    while (::read(child_events_.get(), &event, sizeof event) > 0) {
    }
    int status = 0;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        if (ended == pid_) return status;
    }
    return std::nullopt;
}

void Program::kill_all() {
    kill_all_others();
    while (sys::retry([] { return ::waitpid(-1, nullptr, __WALL); }) > 0) {
    }
}

std::optional<protocol::FromCell> Program::failure_to_start() {
    return worker_ ? worker_->await() : std::nullopt;
}

}  // namespace agentbox::cell
