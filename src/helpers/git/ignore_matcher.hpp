#pragma once

#include <string>
#include <vector>

#include "base/protocol/git_messages.hpp"
#include "helpers/git/libgit2.hpp"

namespace agentbox::git {

/// The text of the user's core.excludesFile, or of its default.
std::string read_user_excludes(const protocol::MatchIgnores& job);

/// libgit2 parses and matches the patterns, but is asked about one file of rules and one path at a time. Its
/// own combination of them is not git's: it drops a `!name` that overrides another file's rule, lets an outer
/// file override an inner one, and takes back a file from an ignored folder.
class IgnoreMatcher {
public:
    void add_file(std::string_view text);
    [[nodiscard]] bool is_ignored(const protocol::IgnoreQuery& query) const;

private:
    /// The same rules twice, with each answer for a path that none of them matches.
    struct Rules {
        Owned<git_repository> otherwise_kept;
        Owned<git_repository> otherwise_ignored;
    };

    std::vector<Rules> files_;
};

}  // namespace agentbox::git
