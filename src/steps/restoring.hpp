#pragma once

#include <string>

namespace agentbox::cell::steps {

/// Moves all that is in the folder `staging` to the same place under the current one, or nothing if that
/// fails. Its file of the same name lists the paths to delete. Returns the paths that it changed. Both lists
/// have a NUL after each.
std::string finish_restore(const std::string& staging);

}  // namespace agentbox::cell::steps
