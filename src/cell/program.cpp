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

// The worker inherits it, so that running out of memory spares init if it can.
constexpr std::string_view highest_oom_score = "1000";

sys::Fd watch_children() {
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigaddset(&child, exit_announcement);
    return sys::Fd{sys::check(::signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK), "watch child processes")};
}

}  // namespace

Program::Program(const protocol::CellPlan& plan, const View& view, Retained& retained,
                 const WorkerMain& worker_main)
    : plan_{plan},
      view_{view},
      oom_score_{std::move(retained.oom_score)},
      own_oom_score_{sys::read_all(oom_score_.get())},
      child_events_{watch_children()},
      load_average_{std::move(retained.load_average)} {
    auto [in, out, err] = std::array{sys::make_pipe(), sys::make_pipe(), sys::make_pipe()};
    input = std::move(in.write);
    outputs = {std::move(out.read), std::move(err.read)};
    worker_streams_ = {std::move(in.read), std::move(out.write), std::move(err.write)};
    for (const int fd : {input.get(), outputs[0].get(), outputs[1].get()}) sys::set_nonblocking(fd);

    auto [ours, theirs] = sys::make_socket_pair();
    worker_ = {std::move(ours), protocol::Peer::trusted};  // It closes before the program runs.
    worker_control_ = std::move(theirs);

    sys::write_all(oom_score_.get(), highest_oom_score);
    if (worker_main) {
        fork_worker(worker_main);
    } else if (plan.observe.reads) {  // Init must be free to answer for the files that it opens before exec.
        fork_worker([](Worker& worker) { worker.exec(worker.await_start()); });
    } else {
        lend_memory_to_worker();
    }
    worker_streams_ = {};
    worker_control_.close();
    if (plan.has_listener()) take_listener();
}

void Program::start(const protocol::Start& start) {
    if (borrower_) {
        start_ = &start;
        borrower_->resume();
        restore_oom_score();  // Until now the two shared it, with their memory.
    } else {
        worker_.post(start);
        worker_.flush();
    }
}

void Program::watch(sys::PollSet& events) {
    if (worker_.unsent() > 0) events.watch(worker_.fd(), POLLOUT, [this] { worker_.flush(); });
}

void Program::fork_worker(const WorkerMain& worker_main) {
    pid_ = sys::check(::fork(), "fork the program");
    if (pid_ != 0) return restore_oom_score();
    set_dumpable(
        true);  // As exec would, or its memory and /proc files would be closed to init and to itself.
    become_worker(worker_main);
}

/// A worker that borrows init's memory has none to copy now, nor to free when it calls exec.
void Program::lend_memory_to_worker() {
    const auto life = [this](sys::Borrower& self) {
        become_worker([&](Worker& worker) {
            self.yield();
            worker.take_up(*start_);
            worker.exec(*start_);
        });
    };
    pid_ = borrower_.emplace(life).pid();
}

void Program::become_worker(const WorkerMain& worker_main) {
    Worker worker{plan_, view_, worker_control_.get()};
    try {
        worker.leave_init({worker_streams_[0].get(), worker_streams_[1].get(), worker_streams_[2].get()});
        worker_main(worker);
    } catch (const std::exception& error) {
        worker.fail(protocol::to_failure(error));
    }
    ::_exit(1);
}

void Program::restore_oom_score() {
    sys::write_all(oom_score_.get(), own_oom_score_);
    oom_score_.close();
}

void Program::take_listener() {
    const auto report =
        worker_.await().value_or(protocol::Failure{.message = "the worker ended before it was confined"});
    if (const auto* failure = std::get_if<protocol::Failure>(&report)) throw HostError{failure->message};
    listener = worker_.take_descriptor();
}

std::optional<int> Program::reap() {
    signalfd_siginfo event{};
    while (::read(child_events_.get(), &event, sizeof event) > 0) {
        // A program that forges this has only chosen its exit code, and is killed like any other.
        const bool is_announcement = event.ssi_signo == exit_announcement && event.ssi_code == SI_QUEUE;
        if (is_announcement && announces_exits(plan_) && static_cast<pid_t>(event.ssi_pid) == pid_) {
            announced_ = true;
            return W_EXITCODE(event.ssi_int & 0xFF, 0);
        }
    }
    int status = 0;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        if (ended == pid_) return status;
    }
    return std::nullopt;
}

void Program::end() const {
    if (announced_ && is_alone()) return kill_all_others();
    kill_all();
}

/// Its last field is the newest pid in the cell.
bool Program::is_alone() const {
    return load_average_ && sys::read_all(load_average_.get()).ends_with(fmt::format(" {}\n", pid_));
}

void Program::kill_all() {
    kill_all_others();
    while (sys::retry([] { return ::waitpid(-1, nullptr, __WALL); }) > 0) {
    }
}

std::optional<protocol::FromCell> Program::failure_to_start() {
    return worker_.await();
}

}  // namespace agentbox::cell
