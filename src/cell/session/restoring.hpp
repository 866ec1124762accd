#pragma once

#include <string>

namespace agentbox::cell::session {

/// Moves all that is in the folder `staging` to the same place under the current one, or nothing if that
/// fails. It deletes what the OverlayRecord there lists. Returns the paths that it changed, with a NUL after
/// each.
std::string finish_restore(const std::string& staging);

}  // namespace agentbox::cell::session
