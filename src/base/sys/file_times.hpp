#pragma once

#include <cstdint>
#include <map>
#include <string>

// Times are in nanoseconds since 1970.
namespace agentbox::sys {

/// Returns the current time, and waits until any further change to a file will get a later one.
std::int64_t file_time_barrier();

/// Sets the modification times of files under `top` to now, keeping the order of the times given. So they are
/// newer than all that was built from their old contents, and any that was out of date among them still is. A
/// compiled file gets the time given instead, so that it never looks newer than a source that it was not
/// built from.
void renew_times_in_order(int top, const std::map<std::string, std::int64_t>& times);

}  // namespace agentbox::sys
