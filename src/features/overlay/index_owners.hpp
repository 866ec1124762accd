#pragma once

#include <map>
#include <string>

#include "base/protocol/account.hpp"
#include "base/protocol/hide_patterns.hpp"
#include "features/overlay/git_changes.hpp"
#include "features/overlay/tree.hpp"

namespace agentbox::overlay {

/// Git's index records each file's owner, whose id differs in a cell. Git would take every file for changed
/// until it had read them all, so the cell gets an index with the ids that it sees. `core.checkStat=minimal`
/// is no substitute: it misses a file that is replaced by another of the same size and time.
class IndexOwners {
public:
    using Files = std::map<std::string, Tree::Entry>;

    IndexOwners() = default;

    /// `owner` is the folder's user and group in the cell. `marked` has the indexes that take the place of
    /// the host's anyway. The others have at most `most_bytes` in all.
    IndexOwners(int top, const GitOrigins& repositories, const protocol::HidePatterns& hiding,
                const protocol::Account& owner, Files marked, std::uint64_t most_bytes);

    /// The files to put in the cell, by their paths in the workspace.
    [[nodiscard]] const Files& files_for_cell() const { return given_; }

    /// Undoes this for each index that the cell has not changed.
    void take_out(Tree& upper) const;

private:
    Files marked_;
    Files given_;
};

}  // namespace agentbox::overlay
