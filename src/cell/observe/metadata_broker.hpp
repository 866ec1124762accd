#pragma once

#include <string>

#include "cell/observe/notification.hpp"

namespace agentbox::cell {

/// Performs chmod, chown or utimes for a cell with no mounts of its own, since Landlock does not cover them.
/// It opens the target itself, and acts only if that is under `folder`. The program's own call never runs, so
/// changing the path meanwhile gains nothing. A refusal is a std::system_error.
void perform_metadata_call(const Notification& notification, const std::string& folder);

}  // namespace agentbox::cell
