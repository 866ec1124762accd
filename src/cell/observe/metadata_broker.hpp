#pragma once

#include <string>

#include "cell/observe/notification.hpp"

namespace agentbox::cell {

/// Landlock does not cover chmod, chown or utimes, so a process-level cell's filter hands them to init. This
/// answers one: it opens the target itself, and acts only if that is under `folder`. The program's own call
/// never goes on, so it gains nothing by changing the path meanwhile. A refusal is a std::system_error.
void perform_metadata_call(const Notification& notification, const std::string& folder);

}  // namespace agentbox::cell
