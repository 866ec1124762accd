#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/protocol/plan.hpp"
#include "base/sys/fd.hpp"
#include "base/sys/poll_set.hpp"

namespace agentbox::levels {

/// What the init of an outer cell works from.
struct BridgePlan {
    const protocol::CellPlan& outer;
    const protocol::Plan& inner;
    const std::vector<std::string>& engine_argv;
};

/// runsc or a VMM, as a child of its cell's init.
class EngineProcess {
public:
    /// `line` becomes its descriptor `number`.
    EngineProcess(const std::vector<std::string>& argv, sys::Fd socket, int number);

    void watch(sys::PollSet& events);

    /// Returns when it has gone, and its memory is free.
    void kill() const;

    /// For one that ended before its cell was ready. The error has the last that it printed.
    [[noreturn]] void throw_early_exit(std::string_view name);

private:
    void read_output();

    pid_t pid_ = 0;
    sys::Fd output_;
    std::string printed_;
};

}  // namespace agentbox::levels
