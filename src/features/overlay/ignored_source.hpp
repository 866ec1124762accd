#pragma once

#include <map>
#include <string>

#include "base/protocol/hiding.hpp"
#include "features/overlay/tree.hpp"

namespace agentbox::overlay {

/// `run` keeps its source in the workspace, where `git add -A` would commit it to the host's history. So the
/// cell's `.git/info/exclude` gets one more line, which is taken out of what comes back.
class IgnoredSource {
public:
    /// `pattern` is as in gitignore(5). With none, or with no repository at `top`, this does nothing.
    IgnoredSource(int top, const protocol::Hiding& hiding, const std::string& pattern);

    /// The files to put in the cell, by their paths in the workspace.
    [[nodiscard]] std::map<std::string, Tree::Entry> files_for_cell() const;

    void take_out(Tree& upper) const;

private:
    std::string line_;
    Tree::Entry given_{};
};

}  // namespace agentbox::overlay
