#include "cell/session/interpreter.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "base/protocol/named_frame.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"

namespace agentbox::cell::session {
namespace {

constexpr auto interrupt_pause = std::chrono::milliseconds{500};
constexpr int most_interrupts = 3;
constexpr auto time_to_fork = std::chrono::seconds{60};

/// The caller does not see the result of a step that copies variables to a branch.
bool is_callers(const StepParts& step) {
    return step.start.collect_mode == protocol::CollectMode::changed;
}

bool follows(StepTag later, StepTag earlier) {
    return static_cast<std::uint64_t>(later) + 1 == static_cast<std::uint64_t>(earlier);
}

/// SIGKILL stays in a process's shared list of pending signals until the process has gone.
bool is_being_killed(int proc, pid_t process) {
    constexpr std::string_view key = "\nShdPnd:\t";
    const auto status = sys::try_read_file(sys::format("{}/status", process), proc).value_or("");
    const auto at = status.find(key);
    return at != std::string::npos &&
           (std::strtoull(status.c_str() + at + key.size(), nullptr, 16) & only_signal(SIGKILL)) != 0;
}

/// What copies.py needs from /proc, which the cell's programs may lack.
std::string describe_process(const SessionContext& session, pid_t process) {
    const int proc = session.proc();
    const auto own = [&](std::string_view name) { return sys::format("{}/{}", process, name); };
    std::string frames;
    for (const auto& number : try_list_folder(proc, own("fd"))) {
        const auto path = sys::try_read_link(proc, own("fd/" + number)).value_or("");
        if (!path.starts_with('/')) continue;
        const auto details = sys::try_read_file(own("fdinfo/" + number), proc).value_or("");
        frames += protocol::named_frame("file", sys::format("{1}{0}{2}{0}{3}", '\0', number, path, details));
    }
    for (const auto& other : processes_of_cell(session.cell.plan, proc)) {
        constexpr std::size_t parent_field = 4;
        if (std::cmp_equal(ProcessStat{proc, other}.number(parent_field), process))
            frames += protocol::named_frame("child", other);
    }
    return frames + protocol::named_frame("maps", sys::try_read_file(own("maps"), proc).value_or(""));
}

}  // namespace

InterpreterFork::InterpreterFork(SessionContext& session, InterpreterProcess& original,
                                 const std::string& code)
    : session_{session}, tree_{original.tree}, deadline_{sys::Clock::now() + time_to_fork} {
    auto [ours, theirs] = sys::make_socket_pair();
    sys::set_nonblocking(ours.get());
    socket_ = std::move(ours);
    unsent_ = protocol::named_frame("source", code) + describe_process(session, original.process->live_pid());
    original.socket.post({}, protocol::descriptor_list(std::move(theirs)));
    original.socket.flush();
}

void InterpreterFork::watch(sys::PollSet& events) {
    events.wake_at(deadline_);
    if (!unsent_.empty()) events.watch(socket_.get(), POLLOUT, [this] { send_request(); });
    events.watch(socket_.get(), POLLIN, [this] { read_answer(); });
}

void InterpreterFork::send_request() {
    unsent_.erase(0,
                  std::max<ssize_t>(::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL), 0));
}

void InterpreterFork::read_answer() {
    pid_t process = 0;
    const auto count = ::read(socket_.get(), &process, sizeof process);
    if (count < 0 && errno == EAGAIN) return;
    sys::Fd socket = std::move(socket_);
    // The program chooses this number.
    if (count == sizeof process && process != ::getpid() &&
        std::ranges::count(processes_of_cell(session_.cell.plan, session_.proc()), std::to_string(process)) >
            0)
        copy_ = std::make_shared<InterpreterProcess>(InterpreterProcess{
            tree_, session_.follow(process), {std::move(socket), protocol::Peer::hostile}});
}

class Interpreter::Work final : public StepWork {
public:
    Work(Interpreter& interpreter, const StepParts& step)
        : interpreter_{interpreter}, step_{step}, python_{interpreter.live_} {}
    ~Work() override {
        step_.session.reassign_to_session(*python_->tree);
        if (interpreter_.outputs_) interpreter_.outputs_->take_back();
    }
    AGENTBOX_IMMOVABLE(Work);

    void watch(sys::PollSet& events) override {
        if (!code_ && !has_hung_up_) events.watch(python_->socket.fd(), POLLIN, [this] { read_code(); });
    }

    [[nodiscard]] pid_t signal_target() const override { return python_->process->live_pid(); }

    std::optional<protocol::Exit> poll_exit() override {
        if (code_) return protocol::Exit{protocol::Exit::Ending::exited, *code_};
        const auto status = python_->process->status;
        return status ? std::optional{exit_of(*status)} : std::nullopt;
    }

    /// The interpreter holds the session's state, so it is interrupted, and killed only if it does not
    /// respond.
    bool try_stop() override {
        const pid_t process = signal_target();
        if (process != 0 && !code_ && sys::Clock::now() >= next_interrupt_) {
            step_.session.cell.signals->send(process, ++interrupts_ > most_interrupts ? SIGKILL : SIGINT);
            next_interrupt_ = sys::Clock::now() + interrupt_pause;
        }
        return !kill_each(step_.session.proc(), step_.session.tagged(step_.tag, process)) &&
               (code_ || process == 0);
    }

    void complete(protocol::Exit& exit) override {
        python_->tree->note_failure_to_start(exit);
        exit.state_lost = interpreter_.has_lost_state();
        if (is_callers(step_)) interpreter_.has_lost_state_ = false;
    }

private:
    void read_code() {
        std::uint8_t code = 0;
        const auto count = ::read(python_->socket.fd(), &code, 1);
        if (count == 1) code_ = code;
        has_hung_up_ = count == 0 || (count < 0 && errno != EAGAIN);
    }

    Interpreter& interpreter_;
    const StepParts& step_;
    std::shared_ptr<InterpreterProcess> python_;
    std::optional<std::uint8_t> code_;
    bool has_hung_up_ = false;
    sys::Clock::time_point next_interrupt_;
    int interrupts_ = 0;
};

StandardStreams Interpreter::open_streams(const StepParts& step, sys::Fd input_file) {
    if (!outputs_) outputs_.emplace(step.streams.has_users());
    // A worker's output must not get into the variables that are packed for a branch.
    auto streams = is_callers(step) ? outputs_->lend_to(step.streams) : step.streams.open_pipes();
    if (input_file) streams[0] = std::move(input_file);
    return streams;
}

void Interpreter::start(const StepParts& step, const StandardStreams& streams) {
    auto [ours, theirs] = sys::make_socket_pair();
    auto start = step.session.start;
    const int room = static_cast<int>(start.source.size());  // Nothing reads it yet.
    ::setsockopt(ours.get(), SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    sys::set_nonblocking(ours.get());
    sys::write_all(ours.get(), std::exchange(start.source, {}));
    const auto tree = step.session.start_tree(
        step.host, start,
        {std::move(theirs), sys::duplicate(streams[1].get()), sys::duplicate(streams[2].get())}, step.tag);
    step.session.cell.signals->excuse_first_handlers(tree->worker->pid);
    live_ = std::make_shared<InterpreterProcess>(
        InterpreterProcess{tree, tree->worker, {std::move(ours), protocol::Peer::hostile}});
}

std::unique_ptr<StepWork> Interpreter::run(const StepParts& step, sys::Fd input_file) try {
    // Another kind of step may have killed it so lately that it has not ended yet.
    const bool follows_own_step = follows(step.tag, std::exchange(last_tag_, step.tag));
    if (!follows_own_step && live() != nullptr && is_being_killed(step.session.proc(), live_->process->pid))
        replace(nullptr, true);
    auto streams = open_streams(step, std::move(input_file));
    sys::Fd side = step.streams.open_side_stream();
    if (live() != nullptr) {
        SessionContext::assign_to_step(*live_->tree, step.host);
        try_set_tag(live_->process->pid, step.tag);
    } else {
        start(step, streams);
    }
    live_->socket.post({}, protocol::descriptor_list(std::move(streams[0]), std::move(streams[1]),
                                                     std::move(streams[2]), std::move(side)));
    live_->socket.flush();
    return std::make_unique<Work>(*this, step);
} catch (const std::exception&) {
    if (outputs_) outputs_->take_back();
    throw;
}

InterpreterProcess* Interpreter::live() {
    if (live_ && live_->process->status) replace(nullptr, true);
    return live_.get();
}

bool Interpreter::has_lost_state() {
    live();
    return has_lost_state_;
}

void Interpreter::replace(std::shared_ptr<InterpreterProcess> process, bool has_lost_state) {
    live_ = std::move(process);
    has_lost_state_ = has_lost_state;
}

}  // namespace agentbox::cell::session
