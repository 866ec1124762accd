#pragma once

#include <string>
#include <vector>

#include "base/sys/fd.hpp"
#include "base/sys/immovable.hpp"

namespace agentbox::overlay {

/// Git's lock files in one repository, so that an editor's `git status` cannot write back an old index.
class GitLocks {
public:
    /// Does nothing if the host has no such folder.
    GitLocks(int top, std::string git_folder);
    ~GitLocks();
    AGENTBOX_IMMOVABLE(GitLocks);

    /// Locks a file of the git folder, if its own folder exists. Throws PolicyError if git keeps the lock
    /// for long.
    void lock(const std::string& name);

private:
    std::string git_folder_;
    sys::Fd folder_;
    std::vector<std::string> held_;
};

}  // namespace agentbox::overlay
