#pragma once

#include <optional>
#include <string>

namespace agentbox::limits {

/// Asks systemd to move this process to a new scope that is delegated to it: the system's for root, and
/// otherwise the user's, found under `runtime_folder`. The move happens soon after this returns, and the
/// scope goes when its last process does. Returns the scope's name, or nothing if systemd is not running.
std::optional<std::string> request_scope(const std::string& runtime_folder);

}  // namespace agentbox::limits
