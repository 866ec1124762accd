#pragma once

#include <vector>

#include "cell/mounts.hpp"
#include "protocol/plan.hpp"
#include "sys/fd.hpp"

namespace agentbox::cell {

/// What differs from one cell to the next.
struct Materials {
    std::vector<sys::Fd> cgroup_tasks;
    std::vector<InputTree> inputs;
    bool runs_compiled_code = false;
};

/// What init keeps from before the walls went up.
struct Retained {
    sys::Fd oom_score;
    sys::Fd proc;
};

/// Turns the first process of new namespaces into a cell's init. It throws if any step fails.
Retained confine(const protocol::CellPlan& plan, const Materials& materials);

}  // namespace agentbox::cell
