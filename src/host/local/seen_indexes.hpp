#pragma once

#include <sys/stat.h>

#include <map>
#include <string>

#include "base/sys/fd.hpp"

namespace agentbox::host {

/// Whether a path is the index of a repository, or of one of its submodules or working trees.
bool is_git_index(const std::string& path);

/// The versions of git's indexes that a cell has.
///
/// `git status` writes a new index with the same entries and fresh file times, and editors run it all the
/// time. That is no edit: if it won a conflict, the cell's next commit would undo its last.
class SeenIndexes {
public:
    explicit SeenIndexes(int top) : top_{top} {}

    /// The cell has the version of this index that has the inode `inode`.
    void note(const std::string& path, ino_t inode);
    void forget(const std::string& path) { seen_.erase(path); }

    /// Whether the index, whose status is `present`, has the same entries as the cell's version.
    [[nodiscard]] bool is_only_refreshed(const std::string& path, const struct stat& present) const;

private:
    /// Git replaces an index by renaming, so an open one keeps its contents, and is read only when needed.
    struct Seen {
        sys::Fd file;
        struct stat status{};
    };

    int top_;
    std::map<std::string, Seen> seen_;
};

}  // namespace agentbox::host
