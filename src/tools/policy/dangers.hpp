#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace agentbox::policy {

/// Why a cell should not be shown this path of the host's, under these patterns of filesystem.hide.
std::vector<std::string> dangers_of(const std::filesystem::path& path, const std::vector<std::string>& hide);

}  // namespace agentbox::policy
