#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "features/overlay/cell_view.hpp"
#include "features/overlay/git_index.hpp"

namespace agentbox::overlay {

/// What the cell and the host can each change in a repository, one key at a time:
///
/// - a ref's name, for an id, or "ref: " and another name;
/// - "index/" and a path, for the mode, id and flags of each of its entries;
/// - "logs/refs/stash", for that file, which is the list of stashes.
///
/// A key that is absent has the empty value.
using GitValues = std::map<std::string, std::string>;

inline constexpr std::string_view index_key = "index/";
inline constexpr const char* stash_list = "logs/refs/stash";
inline constexpr std::string_view symbolic_ref = "ref: ";

std::string value_at(const GitValues& values, const std::string& key);

/// The ref that a value of HEAD names, or "HEAD" if that is detached.
std::string branch_in(const std::string& head);

/// The files of a git folder that hold its GitValues. A file that is not there is empty.
struct GitState {
    /// Reads the host's, following no link.
    static GitState read(int top, const std::string& git_folder);

    /// What the cell has made of this state.
    [[nodiscard]] GitState seen_by(const CellView& cell, const std::string& git_folder) const;

    [[nodiscard]] bool is_repository() const { return loose_refs.contains("HEAD"); }

    /// The refs, and the list of stashes.
    [[nodiscard]] GitValues refs() const;

    GitValues loose_refs;
    std::string packed_refs;
    std::string stashes;
    std::string index;
};

/// Parses an index of the repository in `git_folder`. An empty one has no entries.
std::optional<GitIndex> parse_index(std::string_view bytes, const CellView& view,
                                    const std::string& git_folder);

GitValues values_of(const GitIndex& index);

/// The entries for one of those values. Their file status is blank, so git compares the file's contents.
std::vector<GitIndex::Entry> entries_from(const std::string& key, std::string_view value,
                                          std::size_t id_size);

/// A host's regular file. Empty if there is none, or it is too large to be one of git's.
std::string read_git_file(int top, const std::string& path);

/// The size of the ids in a repository with this configuration.
std::size_t id_size_in(std::string_view config);

/// The real path of an open folder.
std::string path_of_folder(int folder);

}  // namespace agentbox::overlay
