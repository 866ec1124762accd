#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// What the paths in a git folder are for, as gitrepository-layout(5) describes them.
namespace agentbox::overlay {

/// Whether the path is a `.git` or is in one. Case does not count, since some file systems ignore it.
bool is_in_git(std::string_view path);

/// The first `.git` in a path for which is_in_git() holds.
std::string outermost_git_folder(std::string_view path);

enum class GitFileKind : std::uint8_t {
    state,    ///< HEAD, refs, logs and the index.
    object,   ///< Anything among the objects but the list of other repositories to borrow from.
    scratch,  ///< Git does not need it, or makes it again.
    other,
};

/// `path` is relative to a git folder.
GitFileKind kind_of_git_file(const std::string& path);

/// Whether a path under `objects` is that of a loose object, a pack or a pack's index.
bool is_object_file(std::string_view path, std::size_t id_size);

/// Whether it is HEAD, or a name under refs/ that git-check-ref-format(1) allows.
bool is_ref_name(std::string_view name);

/// Whether git could check out a file at this path.
bool is_work_tree_path(std::string_view path);

}  // namespace agentbox::overlay
