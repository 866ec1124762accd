#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <agentbox/policy.hpp>

#include "base/protocol/plan.hpp"
#include "levels/root/runtimes.hpp"

namespace agentbox::levels {

/// The cores that a cell is told it has, and that its thread pools are sized to. They leave most of
/// limits.processes to the program.
std::size_t cores_for(const Limits& limits, std::size_t host_cores);

/// The part of a plan that is the same at every level. `program_folders` is the cell's PATH.
protocol::Plan plan_limits_and_rules(const Policy& policy, const std::vector<std::string>& program_folders,
                                     const Runtimes& runtimes);

/// Adds the root, the writable places and /proc, for a level with mounts of its own. `root` has the runtimes.
void plan_mounts(protocol::Plan& plan, const Policy& policy, RootPlan root);

}  // namespace agentbox::levels
