#pragma once

#include <string>

#include "protocol/plan.hpp"

namespace agentbox::isolation {

/// The seccomp allowlist as BPF. Under `only_runtime` it has no memfd_create, whose files Landlock would
/// let a program execute.
std::string compile_filter(const protocol::CellPlan& plan);

}  // namespace agentbox::isolation
