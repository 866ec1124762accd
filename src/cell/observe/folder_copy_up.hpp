#pragma once

#include <string>

#include "cell/init/cell_context.hpp"

namespace agentbox::cell {

/// Lets a folder of the image, the overlay or `write` be renamed. In a user namespace overlayfs refuses that
/// with EXDEV, unless the folder is only in the upper layer. So this moves its contents to a new folder,
/// which then takes its place. If that fails, all is put back, and the rename fails as it would have.
void copy_up_folder(const CellContext& cell, const std::string& path);

/// Whether the path is a file among a repository's objects that began in a lower layer. A hard link to such a
/// file gets another inode number, which `git clone` takes for an attack. If linking fails, git copies
/// instead.
bool is_lower_git_object(const CellContext& cell, const std::string& path);

}  // namespace agentbox::cell
