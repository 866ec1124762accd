#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/protocol/hide_patterns.hpp"
#include "features/overlay/original_names.hpp"
#include "features/overlay/tree.hpp"

namespace agentbox::overlay {

inline constexpr const char* would_untrack_a_hidden_file =
    "git there may have taken a hidden file for deleted";

/// Finds a working tree's git folder, if that is in the overlay. A submodule's .git is a file that names it.
std::optional<std::string> git_folder_of(int top, const std::string& repository);

/// Keeps git in a cell from taking hidden files for deleted, and committing that. The cell gets an index that
/// marks them skip-worktree, and the marks are taken off the one that comes back.
class HiddenTrackedFiles {
public:
    HiddenTrackedFiles() = default;

    /// No index is made that has more than `most_bytes`.
    HiddenTrackedFiles(int top, const OriginalNames& names, const protocol::HidePatterns& hiding,
                       std::uint64_t most_bytes);

    /// The files to put in the cell, by their paths in the workspace.
    [[nodiscard]] std::map<std::string, Tree::Entry> marked_indexes() const;

    /// Clears the marks. If a repository's index has lost a hidden file, all changes to its git folder are
    /// left out.
    void unmark(Tree& upper) const;

private:
    struct Repository {
        std::string git_folder;
        bool is_understood = true;
        std::set<std::string> hidden{};
        std::set<std::string> marked{};  ///< The hidden files that the host's index does not already mark.
        Tree::Entry given{};             ///< Empty if the cell has the host's index.
    };

    static bool unmark(const Repository& repository, Contents& bytes);

    std::vector<Repository> repositories_;
};

/// `run` keeps its source in the workspace, where `git add -A` would commit it to the host's history. So the
/// cell's `.git/info/exclude` gets one more line, which is taken out of what comes back.
class IgnoredSource {
public:
    /// `pattern` is as in gitignore(5). With none, or with no repository at `top`, this does nothing.
    IgnoredSource(int top, const protocol::HidePatterns& hiding, const std::string& pattern);

    /// The files to put in the cell, by their paths in the workspace.
    [[nodiscard]] std::map<std::string, Tree::Entry> files_for_cell() const;

    void take_out(Tree& upper) const;

private:
    std::string line_;
    Tree::Entry given_{};
};

}  // namespace agentbox::overlay
