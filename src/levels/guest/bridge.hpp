#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/plan.hpp"
#include "base/sys/fd.hpp"
#include "base/sys/poll_set.hpp"

namespace agentbox::levels {

/// What the init of an outer cell needs to start its engine, and the program's cell inside that.
struct BridgePlan {
    const protocol::CellPlan& outer;
    const protocol::Plan& inner;
    const std::vector<std::string>& engine_argv;
};

/// runsc or a VMM, as a child of its cell's init.
class EngineProcess {
public:
    /// `socket` becomes the engine's descriptor `number`.
    EngineProcess(const std::vector<std::string>& argv, sys::Fd socket, int number);

    void watch(sys::PollSet& events);

    /// Returns when it has gone, and its memory is free.
    void kill() const;

    /// Throws for an engine that ended before its cell was ready, with the end of its output.
    [[noreturn]] void throw_early_exit(std::string_view name);

private:
    void read_output();

    pid_t pid_ = 0;
    sys::Fd output_;
    std::string printed_;
};

/// Forwards a cell's messages across one boundary, at the pace of the slower side.
class Forwarder {
public:
    /// May change a message for the cell. Returns the descriptors to send with it, or nothing to drop it.
    using Interceptor = std::function<std::optional<std::vector<sys::Fd>>(protocol::ToCell&)>;

    Forwarder(protocol::ChannelFromCell& outside, sys::Fd inside, Interceptor intercept)
        : outside_{outside},
          inside_{std::move(inside), protocol::Peer::hostile},
          intercept_{std::move(intercept)} {}

    void watch(sys::PollSet& events);

    [[nodiscard]] protocol::ChannelToCell& inside() { return inside_; }
    [[nodiscard]] bool cell_has_replied() const { return cell_has_replied_; }

    /// One side has gone, and the outside has been sent all that there was for it.
    [[nodiscard]] bool is_over() const {
        return outside_has_gone_ || (inside_has_gone_ && outside_.unsent() == 0);
    }

private:
    void read_outside();
    void read_inside();

    protocol::ChannelFromCell& outside_;
    protocol::ChannelToCell inside_;
    Interceptor intercept_;
    bool cell_has_replied_ = false;
    bool outside_has_gone_ = false;
    bool inside_has_gone_ = false;
};

inline bool carries_a_stream(const protocol::ToCell& message) {
    return std::holds_alternative<protocol::OpenStep>(message) ||
           std::holds_alternative<protocol::OpenTunnel>(message);
}

}  // namespace agentbox::levels
