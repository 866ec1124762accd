#pragma once

#include <functional>
#include <set>
#include <string>

#include "helpers/git/object_store.hpp"

namespace agentbox::git {

/// Reports the versions of files that the new commits and the staged files bring, apart from those of the
/// commit that the cell began from. `on_head` has the new commits that are in the history of the cell's HEAD.
void report_recorded_files(ObjectStore& store, const protocol::CheckObjects& job,
                           const std::vector<protocol::NewCommit>& commits,
                           const std::set<std::string>& on_head,
                           const std::function<void(const protocol::RecordedFile&)>& report);

}  // namespace agentbox::git
