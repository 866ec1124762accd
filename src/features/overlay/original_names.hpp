#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/protocol/hide_patterns.hpp"

namespace agentbox::overlay {

enum class NameKind : std::uint8_t { absent, file, folder, unknown };

/// The names that a host's folder had when an overlay was laid on it. Without them, a file that the host has
/// deleted since could not be told from one that the cell has added.
///
/// The nearest folders are listed first, up to a bound, so that a huge tree costs no more than a large one.
class OriginalNames {
public:
    OriginalNames(int top, const protocol::HidePatterns& hiding);

    /// Anything that is no folder counts as a file.
    [[nodiscard]] NameKind kind_of(const std::string& path) const;

    /// Returns nothing unless the folder was listed. The top is ".".
    [[nodiscard]] std::optional<ino_t> inode_of(const std::string& folder) const;

    /// The top folder, and the others that have a `.git`.
    [[nodiscard]] const std::vector<std::string>& repositories() const { return repositories_; }

    /// Whether a pattern matches any name that was listed.
    [[nodiscard]] bool has_any(const protocol::HidePatterns& hiding) const;

private:
    struct Folder {
        ino_t inode = 0;
        std::vector<std::pair<std::string, NameKind>> names;  ///< Sorted.
    };

    static std::optional<Folder> try_list(int top, const std::string& path, std::size_t most);

    std::unordered_map<std::string, Folder> folders_;
    std::vector<std::string> repositories_{"."};
};

/// Whether a path is in .git/objects. Git names those files for their contents, so restoring one undoes
/// nothing, and OriginalNames does not list them.
bool is_git_object(const std::string& path);

/// The path of `name` in a folder, where the top is ".".
std::string path_in(const std::string& folder, const std::string& name);

}  // namespace agentbox::overlay
