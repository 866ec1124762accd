#pragma once

#include <sys/stat.h>

#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cell/init/cell_context.hpp"

namespace agentbox::cell {

struct Listed {
    std::string path;
    protocol::Node node{};
    std::optional<protocol::Omitted::Reason> omitted{};
    std::uint64_t inode = 0;
    std::uint64_t size = 0;
    std::int64_t changed = 0;
    std::int64_t accessed = 0;
    std::uint64_t links = 0;

    [[nodiscard]] bool is_folder() const {
        using Kind = protocol::Node::Kind;
        return !omitted && (node.kind == Kind::folder || node.kind == Kind::fresh_folder);
    }

    /// In an upper layer: whether it is known to hide all that the lower layer has at its path.
    [[nodiscard]] bool covers_lower() const {
        using Reason = protocol::Omitted::Reason;
        if (omitted) return omitted == Reason::link || omitted == Reason::special;
        return node.kind != protocol::Node::Kind::folder;
    }
};

/// The names under a folder, parents first.
struct Listing {
    sys::Fd top;
    std::vector<Listed> items;
    bool is_upper = false;  ///< `top` is an overlay's upper layer.
    sys::Fd lower{};        ///< If so, and deleted files are to be named: the same folder in the lower layer.

    // For telling what a step has changed.
    std::chrono::system_clock::time_point began = std::chrono::system_clock::now();
    /// If set, only these paths are looked at, with all that is in them and the folders that lead to them.
    std::optional<std::set<std::string>> scope{};
    std::vector<std::string> unseen{};  ///< Paths that have no item because their status could not be read.
    std::uint64_t most_bytes = 0;       ///< A larger file is never sent.
    int proc = -1;  ///< The cell's own /proc, if a file's times show that it was mapped. Otherwise -1.
    bool is_complete = false;  ///< It has no limit on its length, and removed links and folders matter too.
};

inline bool is_whiteout(const struct stat& status) {
    return S_ISCHR(status.st_mode) && status.st_rdev == 0;
}

/// Follows no link, and enters no mount.
std::optional<struct stat> try_status_beneath(const sys::Fd& top, const std::string& path);

/// Whether other processes of the cell are running. If none is, permissions that block the listing are
/// restored.
enum class OtherProcesses : bool { dead, alive };

/// Lists start.collect, or, for an overlaid workspace, what has been written to it. `excluded` are absolute
/// paths.
Listing list_files(const CellContext& cell, const protocol::Start& start,
                   const std::multiset<std::string>& excluded, OtherProcesses others);

/// The first half of list_files, which finds no items yet.
Listing open_listing(const CellContext& cell, const protocol::Start& start, OtherProcesses others);

/// Is given each folder that is to be listed whole, before its names are read. The top's path is empty.
using FolderCallback = std::function<void(int folder, const std::string& path)>;

/// The second half.
void fill_listing(Listing& listing, const CellContext& cell, const protocol::Start& start,
                  const std::multiset<std::string>& excluded, OtherProcesses others,
                  const FolderCallback& on_folder = {});

/// Follows no link, since the program may have put one in the folder's place.
sys::Fd try_open_place(const std::string& folder, int flags);

/// Lists all that has been written to a folder of `write`, however many files that is.
Listing list_written(const CellContext& cell, const Overlay& folder, OtherProcesses others);

/// Marks the largest files as left out until the rest fit, so that a build's output does not take the place
/// of sources with later names.
void omit_largest_files(std::vector<Listed>& items, std::uint64_t most_bytes);

/// Hashes the call's source file, `start.skip`. Returns nothing if there is none, or it is not a file of a
/// size that a source may have.
std::optional<std::size_t> try_hash_source(const protocol::Start& start);

/// Lists the files of a cell whose processes have all been sent SIGKILL. Unless there is nothing to return,
/// it first waits for them to die. The source is left out if it still has `source_hash`.
Listing list_final_files(const CellContext& cell, protocol::Start start,
                         std::optional<std::size_t> source_hash);

}  // namespace agentbox::cell
