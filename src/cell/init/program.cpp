#include "cell/init/program.hpp"

#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "cell/walls/landlock.hpp"

namespace agentbox::cell {

Program::Program(const CellContext& cell, StandardStreams streams, const WorkerMain& worker_main,
                 std::optional<StepTag> tag)
    : cell_{cell}, tag_{tag}, worker_streams_{std::move(streams)} {
    auto [ours, theirs] = sys::make_socket_pair();
    worker_ = {std::move(ours), protocol::Peer::trusted};  // It closes before the program runs.
    worker_control_ = std::move(theirs);

    const int oom_score = cell.handles.oom_score.get();
    ::lseek(oom_score, 0, SEEK_SET);
    own_oom_score_ = sys::read_all(oom_score);
    sys::write_all(oom_score, std::to_string(highest_oom_score));
    try {
        if (worker_main) {
            fork_worker(worker_main);
        } else if (cell.plan.observe.reads || !cell.plan.supports_vfork_child()) {
            // With observe.reads, init must be running to answer for the files that the worker opens before
            // exec.
            fork_worker([](Worker& worker) {
                const auto start = worker.await_start();
                Worker::restore_signals();
                worker.exec(start);
            });
        } else {
            vfork_worker();
        }
        worker_streams_ = {};
        worker_control_.close();
        if (cell.plan.has_listener()) take_listener();
        if (worker_main) cell.signals->note_fork(pid_);
    } catch (const std::runtime_error&) {
        restore_oom_score();
        throw;
    }
}

void Program::replace_input(sys::Fd file) {
    worker_.send(protocol::InputFile{}, protocol::descriptor_list(std::move(file)));
    has_input_file_ = true;
}

void Program::start(const protocol::Start& start) {
    if (vfork_child_) {
        start_ = &start;
        vfork_child_->resume();
        restore_oom_score();  // While they shared memory, they shared the score too.
    } else {
        worker_.post(start);
        worker_.flush();
    }
}

void Program::discard() {
    ::kill(pid_, SIGKILL);
    sys::retry([this] { return ::waitpid(pid_, nullptr, 0); });
    vfork_child_.reset();
    restore_oom_score();
}

void Program::watch(sys::PollSet& events) {
    if (worker_.unsent() > 0) events.watch(worker_.fd(), POLLOUT, [this] { worker_.flush(); });
}

void Program::fork_worker(const WorkerMain& worker_main) {
    pid_ = sys::check(::fork(), "fork the program");
    if (pid_ != 0) return restore_oom_score();
    become_worker(worker_main, Worker::Memory::own);
}

/// A worker that shares init's memory has none to copy now, nor to free when it calls exec.
void Program::vfork_worker() {
    const auto body = [this](sys::VforkChild& self) {
        // This must come before the filter, under which it would wait for init while init waits for the
        // worker.
        Worker::restore_signals();
        become_worker(
            [&](Worker& worker) {
                self.yield();
                if (has_input_file_) worker.await_input_file();
                worker.apply_start(*start_);
                worker.exec(*start_);
            },
            Worker::Memory::shared);
    };
    pid_ = vfork_child_.emplace(body).pid();
}

void Program::become_worker(const WorkerMain& worker_main, Worker::Memory memory) {
    Worker worker{cell_.plan, cell_.view, worker_control_.get(), tag_};
    try {
        worker.separate_from_init(
            {worker_streams_[0].get(), worker_streams_[1].get(), worker_streams_[2].get()}, memory);
        worker_main(worker);
    } catch (const std::exception& error) {
        worker.fail(protocol::to_failure(error));
    }
    ::_exit(1);
}

void Program::restore_oom_score() const {
    sys::write_all(cell_.handles.oom_score.get(), own_oom_score_);
}

void Program::take_listener() {
    const auto report =
        worker_.await().value_or(protocol::Failure{.message = "the worker ended before it was confined"});
    if (const auto* failure = std::get_if<protocol::Failure>(&report)) throw HostError{failure->message};
    listener = worker_.take_descriptor();
}

std::optional<protocol::FromCell> Program::failure_to_start() {
    while (sys::wait_for(worker_.fd(), POLLIN, std::chrono::seconds{0}) && worker_.fill()) {
    }
    return worker_.next();
}

sys::Fd watch_children() {
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigaddset(&child, exit_announcement);
    return sys::Fd{sys::check(::signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK), "watch child processes")};
}

protocol::Exit exit_of(int status) {
    using Ending = protocol::Exit::Ending;
    if (WIFSIGNALED(status)) return {Ending::signaled, static_cast<std::uint8_t>(WTERMSIG(status))};
    return {Ending::exited, static_cast<std::uint8_t>(WEXITSTATUS(status))};
}

void kill_all() {
    kill_all_others();
    while (sys::retry([] { return ::waitpid(-1, nullptr, __WALL); }) > 0) {
    }
}

}  // namespace agentbox::cell
