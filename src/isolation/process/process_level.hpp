#pragma once

#include <memory>

#include "isolation/level/level.hpp"

namespace agentbox::isolation {

/// Cells with no namespaces: Landlock and seccomp confine them, and each has a private folder on the host.
std::unique_ptr<Level> process_level();

}  // namespace agentbox::isolation
