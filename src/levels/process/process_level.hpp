#pragma once

#include <memory>

#include "levels/container/level.hpp"

namespace agentbox::levels {

/// Cells with no namespaces: Landlock and seccomp confine them, and each has a private folder on the host.
std::unique_ptr<Level> process_level();

}  // namespace agentbox::levels
