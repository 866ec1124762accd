#pragma once

#include <memory>

#include "levels/container/level.hpp"

namespace agentbox::levels {

/// Cells inside an engine, which runs in a container of its own. `plan` becomes that container's.
std::unique_ptr<Level> guest_level(protocol::Plan& plan);

}  // namespace agentbox::levels
