#pragma once

#include <optional>
#include <string>

namespace agentbox::cgroups {

/// Asks systemd to move this process to a new scope that is delegated to it: the system's for root, and
/// otherwise the user's, found under `runtime_folder`. The move happens soon after this returns, and the
/// scope goes when its last process does. Returns the scope's name, or nothing if systemd is not running.
/// It goes in the same slice as `group`, where this process is now, if that slice is the same manager's.
std::optional<std::string> request_scope(const std::string& runtime_folder, const std::string& group);

}  // namespace agentbox::cgroups
