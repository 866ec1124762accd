#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <agentbox/policy.hpp>

#include "base/protocol/plan.hpp"
#include "levels/root/image_root.hpp"

namespace agentbox::levels {

/// The cores that a cell is told it has, and that its thread pools are sized to. They leave most of
/// limits.processes to the program.
std::size_t cores_for(const Limits& limits, std::size_t host_cores);

/// `root` already has the runtimes, and `program_folders` is the cell's PATH.
protocol::Plan compile_plan(const Policy& policy, Isolation level, RootPlan root,
                            const std::vector<std::string>& program_folders, const Runtimes& runtimes = {});

}  // namespace agentbox::levels
