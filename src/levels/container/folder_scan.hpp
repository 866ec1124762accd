#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace agentbox::levels {

/// What in an input folder needs a mount of its own. Paths are relative to it, and parents come first.
struct FolderScan {
    /// Submounts, and what a cell could not read as the owner of the folder around it.
    std::vector<std::string> parts;
    std::vector<std::string> sockets_and_pipes;
    bool all_public = true;  ///< Every user may read everything, the folder itself included.
};

/// Walks one mount's tree, without entering the parts. With `check_owners` off, permissions are ignored.
FolderScan scan_folder(int folder, bool check_owners);

/// Whether every user may read a file, or list and enter a folder.
bool is_public(unsigned mode);

/// Throws if `errno` is a temporary shortage, which must not be mistaken for a missing file or feature.
void fail_on_shortage(std::string_view action);

}  // namespace agentbox::levels
