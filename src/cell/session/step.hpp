#pragma once

#include "cell/init/supervisor.hpp"
#include "cell/session/checkpoints.hpp"

namespace agentbox::cell::session {

/// All that a session's steps share.
struct SessionParts {
    SessionContext& context;
    Interpreter interpreter{};
    Shell shell{};
    Checkpoints checkpoints{context, interpreter, shell};

    /// Whether there is no process but init, and those that wait for it.
    [[nodiscard]] bool is_idle();
};

/// A base of Step, so that the channel is made before the Supervisor that refers to it.
struct StepSocket {
    protocol::ChannelFromCell channel;
};

/// One step of a session, on a socket of its own. What it leaves running stays, unless the step is stopped.
class Step final : private StepSocket, public Supervisor {
public:
    Step(SessionParts& session, sys::Fd socket)
        : StepSocket{{std::move(socket), protocol::Peer::trusted}},
          Supervisor{session.context.cell, channel},
          session_{session},
          context_{session.context} {}

    /// Leaves the socket open for as long as init lives.
    void keep_socket_open() { channel.release().release(); }

private:
    void prepare() override;
    void launch() override;
    void watch_program(sys::PollSet& events) override;
    [[nodiscard]] pid_t signal_target() const override { return work_ ? work_->signal_target() : 0; }
    [[nodiscard]] bool starts_alone() const override { return session_.is_idle(); }
    std::optional<protocol::Exit> poll_exit() override;
    protocol::FromCell clean_up(protocol::Exit exit) override;
    Listing files_to_return() override;
    bool try_abandon() override;

    /// Returns null if the step is done already.
    std::unique_ptr<StepWork> begin_work(const StepParts& parts);
    StandardStreams open_streams();
    bool ran_out_of_tasks(const protocol::Exit& exit);
    void end_output();
    void release();

    SessionParts& session_;
    SessionContext& context_;
    std::vector<std::string> transient_;  ///< Paths to remove when the step ends.
    std::optional<StepParts> parts_;
    std::unique_ptr<StepWork> work_;
    bool has_ended_output_ = false;
    std::uint64_t cpu_before_ = 0;
    std::uint64_t memory_kills_before_ = 0;
    std::uint64_t times_out_of_tasks_before_ = 0;
};

}  // namespace agentbox::cell::session
