#pragma once

#include <optional>
#include <set>
#include <string>

namespace agentbox::cell {

/// The last parts of the paths that the cell's programs have open. `proc` is the cell's own /proc.
///
/// Returns nothing if that may not cover every open file: a process cannot be inspected, or it has a file
/// open by a name that was removed, while the file lives on under another.
std::optional<std::set<std::string>> try_list_open_names(int proc);

}  // namespace agentbox::cell
