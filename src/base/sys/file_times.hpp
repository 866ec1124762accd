#pragma once

#include <cstdint>
#include <map>
#include <string>

// Times are in nanoseconds since 1970.
namespace agentbox::sys {

/// The present. Every change to a file after this returns has a later time.
std::int64_t sharp_moment();

/// Gives files under `top` the present as their time of modification, in the order of the times given. So
/// they are newer than all that was built from their old contents, and what was out of date among them still
/// is. A compiled file gets the time given, so that it never passes for newer than a source that it lacks.
void renew_times_in_order(int top, const std::map<std::string, std::int64_t>& times);

}  // namespace agentbox::sys
