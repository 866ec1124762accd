#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/sys/immovable.hpp"
#include "cell/files/file_transfer.hpp"
#include "cell/session/context.hpp"

namespace agentbox::cell::session {

/// What a step gives its work. All of it outlives the work.
struct StepParts {
    SessionContext& session;
    protocol::ChannelFromCell& host;
    const protocol::Start& start;
    Streams& streams;
    StepTag tag;
    std::optional<FileOwner> owner;
    /// Relays what has been written so far, and drops whatever follows.
    std::function<void()> end_output;
};

/// The part of a step that depends on what it runs. It is destroyed when the step ends.
class StepWork {
public:
    StepWork() = default;
    virtual ~StepWork() = default;
    AGENTBOX_IMMOVABLE(StepWork);

    virtual void watch(sys::PollSet& /*events*/) {}
    /// The process that the host's signals go to, or 0.
    [[nodiscard]] virtual pid_t signal_target() const { return 0; }
    /// Called after each turn of the loop. Returns the exit once the work has ended.
    virtual std::optional<protocol::Exit> poll_exit() = 0;
    /// Called in its place once the step is to stop, until it returns true.
    virtual bool try_stop() = 0;
    /// Adds what only this work knows.
    virtual void complete(protocol::Exit& /*exit*/) {}
};

/// Runs a command or a file operation in a new worker.
std::unique_ptr<StepWork> run_program(const StepParts& step, StandardStreams streams);

}  // namespace agentbox::cell::session
