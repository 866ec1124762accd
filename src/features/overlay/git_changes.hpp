#pragma once

#include <map>
#include <string>

#include "features/overlay/common_versions.hpp"
#include "features/overlay/git_state.hpp"
#include "features/overlay/ignore_rules.hpp"
#include "features/overlay/outside_diff.hpp"

namespace agentbox::overlay {

/// The host's repositories when an overlay began, by git folder.
using GitOrigins = std::map<std::string, GitState>;

/// Turns the changed files in `outside.git_files` into commits, refs and settings, and says which are left
/// out.
void add_git_changes(const CellView& cell, const GitOrigins& origins, CommonVersions& common,
                     IgnoreRules& rules, Changes& changes, OutsideDiff& outside);

/// After a restore, the cell has a saved repository's refs and index. This tells `common` which of them were
/// the cell's edits, and from what. `saved` is OutsideDiff::git_bases at the time of saving, if that is
/// known.
void note_restored_git_values(const CellView& cell, const GitOrigins& origins, CommonVersions& common,
                              const Changes& files, const std::optional<GitValues>& saved,
                              bool is_own_archive);

}  // namespace agentbox::overlay
