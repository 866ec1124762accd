#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/protocol/plan.hpp"

// Finds a cell's processes in an open /proc, by their names there. They may come and go meanwhile.
namespace agentbox::cell {

/// /proc/PID/stat.
class ProcessStat {
public:
    ProcessStat(int proc, const std::string& process);

    /// As proc(5) counts the fields, from 3. It is 0 if the process has gone.
    [[nodiscard]] std::uint64_t number(std::size_t field) const;

private:
    std::vector<std::uint64_t> numbers_;
};

/// Empty if the folder has gone.
std::vector<std::string> names_in(int proc, const std::string& folder);

/// Where /proc is the cell's own.
std::vector<std::string> all_in(int proc);

/// This process and its descendants. Nothing, as soon as they are seen to have more than `most_threads`.
std::optional<std::vector<std::string>> family_of_init(int proc, std::optional<std::uint64_t> most_threads);

/// With init, at any level.
std::vector<std::string> processes_of_cell(const protocol::CellPlan& plan, int proc);

std::uint64_t count_threads(int proc, const std::vector<std::string>& processes);

}  // namespace agentbox::cell
