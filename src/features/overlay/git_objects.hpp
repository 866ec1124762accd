#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/sys/poll_set.hpp"
#include "features/overlay/cell_view.hpp"
#include "features/overlay/outside_diff.hpp"

namespace agentbox::overlay {

/// What is left for checking objects. There is one for all repositories, since a cell can make any number.
struct ObjectAllowance {
    sys::Clock::time_point deadline;
    std::uint64_t bytes = 0;
};

/// It grows with the size of the cell's git files, but not with what they unpack to.
ObjectAllowance allowance_for_objects(const CellView& cell);

struct CheckedObjects {
    std::vector<GitFile> files;
    std::vector<GitCommit> commits;
    std::vector<protocol::RecordedFile> recorded;
    std::set<std::string> unusable;  ///< Of the roots that are only logged.
};

/// Has agentbox-git copy what the job's roots need out of the cell's objects. None of the cell's own files
/// reaches the host's repository. Throws GitDataError if an object is missing, forged or malformed.
CheckedObjects check_objects(const CellView& cell, const std::string& git_folder, protocol::CheckObjects job,
                             ObjectAllowance& allowance);

}  // namespace agentbox::overlay
