#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "model/violations/judge.hpp"

namespace agentbox::cell {

enum class FinalLink : bool { keep, follow };

/// Where a thread's path leads from its descriptor `folder`, or from AT_FDCWD. Parts that do not exist are
/// taken as they are spelled, and its own folder of /proc is given as /proc/self. Nothing for a pipe, a
/// deleted file or the like, which is in no place.
std::optional<violations::Location> locate(int proc, pid_t thread, int folder, const std::string& path,
                                           FinalLink final_link);

}  // namespace agentbox::cell
