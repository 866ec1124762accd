#pragma once

#include <string>
#include <vector>

#include "features/overlay/git_state.hpp"
#include "features/overlay/outside_diff.hpp"

// Lists what an update does to a repository, beyond its commits and the moves of its refs.
namespace agentbox::overlay {

/// The stashes that an edit of their list drops or adds, as refs such as "refs/stash@{1}".
std::vector<GitRef> changed_stashes(const std::string& git_folder, const GitEdit& edit, bool conflict);

/// The entries that the update stages.
std::vector<protocol::RecordedFile> staged_files(const std::vector<GitEdit>& edits, std::size_t id_size);

/// Fills in Changes::staged, Changes::not_in_diff and GitUpdate::taken_from_host. `host` has the host's
/// index.
void list_recorded_files(const CellView& cell, const std::vector<protocol::RecordedFile>& files,
                         const GitValues& host, GitUpdate& update, Changes& changes);

/// The paths in GitUpdate::taken_from_host at which the host has other contents now.
std::vector<std::string> contents_never_shown(int top, const GitUpdate& update);

}  // namespace agentbox::overlay
