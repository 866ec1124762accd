#pragma once

#include <sys/types.h>

#include <cstdint>

#include "base/protocol/plan.hpp"
#include "cell/init/mark.hpp"

namespace agentbox::cell::session {

/// Init can only lower a mark, so they count down.
class Marks {
public:
    Marks();
    Mark next() { return Mark{--last_}; }

private:
    std::uint64_t last_;
};

/// Kills each process that has the mark, but for `spared`. Returns whether it found one alive.
bool kill_marked(const protocol::CellPlan& plan, int proc, Mark mark, pid_t spared);

}  // namespace agentbox::cell::session
