#pragma once

#include <memory>
#include <optional>

#include "cell/init/supervisor.hpp"
#include "cell/session/context.hpp"

namespace agentbox::cell::session {

/// A base of Step, so that the channel is made before the Supervisor that refers to it.
struct StepSocket {
    protocol::ChannelFromCell channel;
};

/// One step of a session, on a socket of its own. What it leaves running stays, unless the step is stopped.
class Step final : private StepSocket, public Supervisor {
public:
    Step(SessionContext& session, sys::Fd socket)
        : StepSocket{{std::move(socket), protocol::Peer::trusted}},
          Supervisor{session.cell, channel},
          session_{session} {}

    /// Leaves the socket open for as long as init lives.
    void keep_socket_open() { channel.release().release(); }

private:
    void prepare() override;
    void launch() override;
    void watch_program(sys::PollSet& events) override;
    [[nodiscard]] pid_t signal_target() const override {
        return tree_ && !tree_->status ? tree_->program.pid() : 0;
    }
    std::optional<protocol::Exit> poll_exit() override;
    protocol::FromCell clean_up(protocol::Exit exit) override;
    Listing files_to_return() override;
    bool try_abandon() override;

    [[nodiscard]] bool is_python() const { return start().action == protocol::Action::python; }
    void read_interpreter();
    bool try_stop();
    void release();

    SessionContext& session_;
    std::vector<std::string> transient_;  ///< Paths to remove when the step ends.
    StepTag tag_{};
    std::shared_ptr<ProcessTree> tree_;
    std::optional<std::uint8_t> interpreter_code_;
    bool interpreter_hung_up_ = false;
    sys::Clock::time_point next_interrupt_;
    int interrupts_ = 0;
    std::uint64_t cpu_before_ = 0;
};

}  // namespace agentbox::cell::session
