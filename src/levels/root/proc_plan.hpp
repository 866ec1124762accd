#pragma once

#include <cstddef>
#include <vector>

#include <agentbox/policy.hpp>

#include "levels/root/root_plan.hpp"

namespace agentbox::levels {

/// Returns masks for everything in /proc that describes the host. Files that programs size themselves by get
/// replacements, which are added to the root and show the cell's limits.
std::vector<protocol::Bind> plan_proc(RootPlan& root, const Limits& limits, std::size_t cores);

}  // namespace agentbox::levels
