#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// Finds a cell's processes in an open /proc, by their names there. They may come and go meanwhile.
namespace agentbox::cell {

/// Empty if the folder has gone.
std::vector<std::string> names_in(int proc, const std::string& folder);

/// Where /proc is the cell's own.
std::vector<std::string> all_in(int proc);

/// This process and its descendants. Nothing, as soon as they are seen to have more than `most_threads`.
std::optional<std::vector<std::string>> family_of_init(int proc, std::optional<std::uint64_t> most_threads);

/// The space taken by files that are open but have no name.
std::uint64_t nameless_bytes(int proc, const std::vector<std::string>& processes);

std::uint64_t count_threads(int proc, const std::vector<std::string>& processes);

}  // namespace agentbox::cell
