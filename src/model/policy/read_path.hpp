#pragma once

#include <filesystem>
#include <string_view>

#include <agentbox/policy.hpp>

namespace agentbox::policy {

/// Absolute and normal. "~" is the home folder, and a relative path starts at `base`, or at the current
/// folder if that is empty.
std::filesystem::path host_path(const std::filesystem::path& typed, const std::filesystem::path& base);

ReadPath parse_read_path(std::string_view spec, const std::filesystem::path& base);

}  // namespace agentbox::policy
