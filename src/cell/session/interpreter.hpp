#pragma once

#include <memory>
#include <optional>

#include "cell/session/interpreter_outputs.hpp"
#include "cell/session/step_work.hpp"

namespace agentbox::cell::session {

/// A process that runs kernel.py: a session's interpreter, or a copy that waits in a checkpoint.
struct InterpreterProcess {
    std::shared_ptr<ProcessTree> tree;
    std::shared_ptr<ChildProcess> process;
    protocol::Channel<protocol::Ready, protocol::Ready> socket;
};

/// Asks an interpreter to fork, and waits for the copy. See copies.py.
class InterpreterFork {
public:
    InterpreterFork(SessionContext& session, InterpreterProcess& original, const std::string& code);

    void watch(sys::PollSet& events);
    [[nodiscard]] bool has_ended() const { return copy_ || !socket_ || sys::Clock::now() >= deadline_; }
    /// Null if there is none.
    [[nodiscard]] const std::shared_ptr<InterpreterProcess>& copy() const { return copy_; }

private:
    void send_request();
    void read_answer();

    SessionContext& session_;
    std::shared_ptr<ProcessTree> tree_;
    sys::Fd socket_;
    std::string unsent_;
    sys::Clock::time_point deadline_;
    std::shared_ptr<InterpreterProcess> copy_;
};

/// A session's Python, which keeps its variables from one step to the next.
class Interpreter {
public:
    /// Gives it a step, starting it first if need be. `input_file` may be empty.
    std::unique_ptr<StepWork> run(const StepParts& step, sys::Fd input_file);

    void watch(sys::PollSet& events) {
        if (outputs_) outputs_->watch(events);
    }

    /// Null if it has not started, or has ended.
    InterpreterProcess* live();

    /// Whether one has ended since a step last said so.
    [[nodiscard]] bool has_lost_state();

    /// The one that it replaces must have been killed. `process` may be null.
    void replace(std::shared_ptr<InterpreterProcess> process, bool has_lost_state);

    /// Whether it is there, and waits for its next step.
    [[nodiscard]] bool is_waiting() { return live() != nullptr && live_.use_count() == 1; }

private:
    class Work;

    StandardStreams open_streams(const StepParts& step, sys::Fd input_file);
    void start(const StepParts& step, const StandardStreams& streams);

    std::optional<InterpreterOutputs> outputs_;
    std::shared_ptr<InterpreterProcess> live_;
    StepTag last_tag_{};
    bool has_lost_state_ = false;
};

}  // namespace agentbox::cell::session
