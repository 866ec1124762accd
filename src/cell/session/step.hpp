#pragma once

#include <memory>
#include <optional>

#include "cell/files/file_receiver.hpp"
#include "cell/files/file_sender.hpp"
#include "cell/init/input_receiver.hpp"
#include "cell/session/context.hpp"

namespace agentbox::cell::session {

/// One step of a session, on a socket of its own. Nothing here waits for the host.
class Step {
public:
    Step(SessionContext& household, sys::Fd socket)
        : household_{household}, host_{std::move(socket), protocol::Peer::trusted} {}
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    Step(Step&&) = delete;
    Step& operator=(Step&&) = delete;
    ~Step() = default;

    void watch(sys::PollSet& events);

    /// Does what the last events call for. False once nothing is left to do.
    bool advance();

    /// For when every process of the session has been killed.
    void end_as(protocol::Exit::Ending ending);

    /// Leaves its socket open for as long as init lives.
    void stay_on_the_line() { host_.release().release(); }

private:
    enum class Phase : std::uint8_t { receiving, running, stopping, shipping, done };

    template <class Action>
    void or_fail(Action action);

    void hear();
    void begin(protocol::Start start);
    void stop();
    void hear_interpreter();
    [[nodiscard]] bool is_python() const { return start_.action == protocol::Action::python; }
    bool has_stopped();
    void finish(protocol::Exit exit);
    Listing harvest();
    void let_go();

    SessionContext& household_;
    protocol::ChannelFromCell host_;
    bool host_has_gone_ = false;
    Phase phase_ = Phase::receiving;
    FileReceiver receiver_{household_.setting.folder};
    protocol::Start start_;
    InputReceiver input_{*household_.setting.memory};
    Streams streams_{host_};
    Mark mark_{};
    std::shared_ptr<ProcessTree> family_;
    std::optional<std::uint8_t> interpreter_code_;
    bool interpreter_hung_up_ = false;
    sys::Clock::time_point began_;
    sys::Clock::time_point next_interrupt_;
    int interrupts_ = 0;
    std::uint64_t cpu_before_ = 0;
    std::optional<FileSender> shipment_;
};

}  // namespace agentbox::cell::session
