#pragma once

#include <optional>
#include <string>

namespace agentbox::isolation {

/// Why init could not observe a program on this host, and on further lines what to do. Nothing if it can.
std::optional<std::string> obstacle_to_observing();

}  // namespace agentbox::isolation
