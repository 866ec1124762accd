#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/verify.hpp>

namespace agentbox::verification {

/// The kernel, the level's engine, and each runtime of the language table that this host has. Each is asked
/// its version in a cell.
std::vector<Component> find_components(const Policy& policy, Isolation level, const Options& options);

/// Parses the kernel's build date from the `version` field of uname.
std::optional<std::chrono::system_clock::time_point> build_time(const std::string& kernel_version);

}  // namespace agentbox::verification
