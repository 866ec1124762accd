#pragma once

#include <random>
#include <string>
#include <string_view>

#include "base/sys/format.hpp"

namespace agentbox::sys {

/// Starts the name of a file or folder that holds contents which are not in place yet. No such name is among
/// the files that a cell returns.
inline constexpr std::string_view staging_prefix = ".agentbox-staging-";

inline std::string random_staging_name() {
    std::random_device random;
    return sys::format("{}{:08x}{:08x}", staging_prefix, random(), random());
}

}  // namespace agentbox::sys
