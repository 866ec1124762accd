#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cell/init/program.hpp"

namespace agentbox::cell {

struct Listed {
    std::string path;
    protocol::Node node{};
    std::optional<protocol::Omitted::Reason> omitted{};
    std::uint64_t inode = 0;
    std::uint64_t size = 0;
    std::int64_t changed = 0;
    std::int64_t accessed = 0;
};

/// The names under a folder, parents first.
struct Listing {
    sys::Fd top;
    std::vector<Listed> items;

    // For telling what a step has changed.
    std::chrono::system_clock::time_point began = std::chrono::system_clock::now();
    std::optional<std::string> scope{};  ///< If set, only this path was looked at, or nothing if it is empty.
    std::uint64_t most_bytes = 0;        ///< A larger file is never sent.
    int proc = -1;  ///< The cell's own, if its mounts also record every access to a file.
};

/// Whether other processes of the cell are running. If none is, permissions that are in the way are given
/// back.
enum class Others : bool { dead, alive };

/// For when no other process is left. The program may have taken the folder's permissions away.
void restore_access_to(const std::string& folder);

/// Lists start.collect, or of an overlaid workspace what has been written to it. `passed_over` are whole
/// paths.
Listing list_harvest(const Setting& setting, const protocol::Start& start,
                     const std::multiset<std::string>& passed_over, Others others);

}  // namespace agentbox::cell
