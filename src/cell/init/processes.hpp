#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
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
std::vector<std::string> try_list_folder(int proc, const std::string& folder);

/// Where /proc is the cell's own.
std::vector<std::string> list_processes(int proc);

/// This process and its descendants. Nothing, as soon as they are seen to have more than `most_threads`.
std::optional<std::vector<std::string>> list_init_and_descendants(int proc,
                                                                  std::optional<std::uint64_t> most_threads);

/// With init, at any level.
std::vector<std::string> processes_of_cell(const protocol::CellPlan& plan, int proc);

std::uint64_t count_threads(int proc, const std::vector<std::string>& processes);

/// What a cell holds only through descriptors, each counted once, in bytes.
struct OpenFiles {
    std::uint64_t deleted = 0;                    ///< Files on a disk that have been deleted.
    std::uint64_t pipes = 0;                      ///< What is unread in them.
    std::map<ino_t, std::uint64_t> memory_files;  ///< Those of memfd_create.
    std::set<ino_t> sockets;
};

OpenFiles measure_open_files(int proc, const std::vector<std::string>& processes);

/// What the processes of one step of a session inherit and are known by: the value of RLIMIT_RSS, which the
/// kernel does not use and the filter keeps a program from changing.
enum class StepTag : std::uint64_t {};

/// Process 0 is the caller.
inline bool try_set_tag(pid_t process, StepTag tag) {
    const rlimit value{static_cast<rlim_t>(tag), static_cast<rlim_t>(tag)};
    return ::prlimit(process, RLIMIT_RSS, &value, nullptr) == 0;
}

/// Init can only lower a mark, so they count down.
class StepTagCounter {
public:
    StepTagCounter();
    StepTag next() { return StepTag{--last_}; }

private:
    std::uint64_t last_;
};

/// Kills each process that has the mark, but for `spared`. Returns whether it found one alive.
bool kill_tagged(const protocol::CellPlan& plan, int proc, StepTag tag, pid_t spared);

}  // namespace agentbox::cell
