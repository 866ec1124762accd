#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include "base/sys/fd.hpp"

namespace agentbox::sys {

/// Makes a child of this user namespace, and has `map_ids` write its maps, given the pid of a process in it.
/// On failure the Fd is empty. The caller must have one thread.
Fd make_user_namespace(const std::function<bool(pid_t)>& map_ids);

/// The same, with the text of each map. On failure errno is set.
Fd make_user_namespace(const std::string& users, const std::string& groups);

}  // namespace agentbox::sys
