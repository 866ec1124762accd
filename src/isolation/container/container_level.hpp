#pragma once

#include <memory>

#include "isolation/level/level.hpp"

namespace agentbox::isolation {

/// Cells in new namespaces, under a read-only root.
std::unique_ptr<Level> container_level(const protocol::Plan& plan);

}  // namespace agentbox::isolation
