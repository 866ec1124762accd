#pragma once

#include "cell/walls/confine.hpp"

// The two halves of a cell under gVisor, in place of `confine`.
namespace agentbox::cell {

Retained confine_around_gvisor(const protocol::CellPlan& plan, const Materials& materials);
Retained confine_in_gvisor(const protocol::CellPlan& plan, const Materials& materials);

}  // namespace agentbox::cell
