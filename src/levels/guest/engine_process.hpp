#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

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

}  // namespace agentbox::levels
