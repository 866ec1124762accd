#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/sys/poll_set.hpp"
#include "features/overlay/cell_view.hpp"
#include "features/overlay/outside_diff.hpp"

namespace agentbox::overlay {

struct CheckedObjects {
    std::vector<GitFile> files;
    std::vector<GitCommit> commits;
    std::set<std::string> unusable;  ///< Of the roots that are only logged.
};

/// Has agentbox-git copy what the job's roots need out of the cell's objects. None of the cell's own files
/// reaches the host's repository. Throws GitDataError if an object is missing, forged or malformed.
CheckedObjects check_objects(const CellView& cell, const std::string& git_folder, protocol::CheckObjects job,
                             sys::Clock::time_point deadline);

}  // namespace agentbox::overlay
