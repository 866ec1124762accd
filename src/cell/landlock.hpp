#pragma once

#include <string>

#include "protocol/plan.hpp"

namespace agentbox::cell {

/// The kernel's Landlock version, or 0 if it has none that we can use.
int usable_landlock_version();

/// Allows reading under the root, and writing only to the writable places and to devices.
/// `proc` is an open /proc that stays readable although it is not under the root, or -1.
void restrict_paths(int version, int proc);

/// Allows executing `program` and nothing else. Other programs become unreadable too, or the dynamic
/// loader would run them on request.
void restrict_execution(const protocol::CellPlan& plan, const std::string& program);

}  // namespace agentbox::cell
