#pragma once

#include <memory>

#include "isolation/level/level.hpp"

namespace agentbox::isolation {

/// Cells inside an engine, which runs in a container of its own. `plan` becomes that container's.
std::unique_ptr<Level> guest_level(protocol::Plan& plan);

}  // namespace agentbox::isolation
