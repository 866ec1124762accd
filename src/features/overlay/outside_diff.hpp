#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/changes.hpp>

#include "base/protocol/git_messages.hpp"
#include "features/overlay/contents.hpp"

namespace agentbox::overlay {

/// A change to one of a repository's GitValues.
struct GitEdit {
    std::string key;
    std::string before;
    std::string after;
    AGENTBOX_FIELDS(key, before, after)
};

struct GitFile {
    std::string path;  ///< In the git folder.
    std::string bytes;
    AGENTBOX_FIELDS(path, bytes)
};

/// What a cell has done to a repository, checked. It names no file of the host's, so it still holds after
/// the host has run `git status` or `git gc`.
struct GitUpdate {
    std::string git_folder;
    std::uint32_t id_size = protocol::sha1_size;
    bool is_new = false;
    std::vector<GitEdit> edits{};
    std::vector<GitFile> objects{};    ///< A pack comes before its index.
    std::vector<GitFile> log_lines{};  ///< To be added to the logs.
    /// If HEAD is to change: the branch that it was on, which must still be at `before`.
    std::optional<GitEdit> branch_left{};
    GitEdit head{};  ///< The cell's HEAD, even if that has not changed.
    /// Committed or staged files that the diff does not name, by their paths in the overlay. The host's files
    /// must have these contents.
    std::vector<protocol::RecordedFile> taken_from_host{};
    AGENTBOX_FIELDS(git_folder, id_size, is_new, edits, objects, log_lines, branch_left, head,
                    taken_from_host)
};

struct OutsideDiff {
    /// The versions here have no data. The new ones' is in `ignored_contents`.
    Changes ignored;
    std::map<std::string, Contents> ignored_contents;

    std::vector<GitUpdate> repositories;

    /// Deleted files that git could not bring back, each with a path outside the diff that has its bytes.
    std::map<std::string, std::string> moved_to;

    // For binary patches.
    std::uint32_t id_size = protocol::sha1_size;
    std::map<std::string, std::string> large_file_ids;  ///< Of the host's files that were too large to read.

    // For saving a workspace. These are not encoded.
    Changes git_files;                             ///< File by file, with no data in the new versions.
    std::map<std::string, std::string> git_bases;  ///< The `before` of each edit, by git folder and key.
};

}  // namespace agentbox::overlay
