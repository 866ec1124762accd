#pragma once

#include <optional>
#include <string>

namespace agentbox::levels {

/// Why init could not observe a program on this host, and on further lines what to do. Nothing if it can.
std::optional<std::string> obstacle_to_observing();

}  // namespace agentbox::levels
