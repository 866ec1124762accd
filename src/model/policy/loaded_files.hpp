#pragma once

#include <filesystem>
#include <string>
#include <vector>

// The policies and manifests that this process has read, which no cell may be able to change. A Policy is a
// plain value, and does not know where it came from.
namespace agentbox::policy {

void note_loaded_file(const std::filesystem::path& file);

/// Each as it was named, with its folder's links resolved, and with all its links resolved.
std::vector<std::string> loaded_files();

}  // namespace agentbox::policy
