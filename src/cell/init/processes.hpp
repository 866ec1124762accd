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

// Finds a cell's processes in an open /proc. Each is known by its name there, and may end at any moment.
namespace agentbox::cell {

/// The numbers in /proc/PID/stat.
class ProcessStat {
public:
    ProcessStat(int proc, const std::string& process);

    /// `field` is numbered as in proc(5), from 3. Returns 0 if the process has gone.
    [[nodiscard]] std::uint64_t number(std::size_t field) const;

    /// A letter, such as 'R' or 'Z'. It is 'X' if the process has gone.
    [[nodiscard]] char state() const { return state_; }

private:
    char state_ = 'X';
    std::vector<std::uint64_t> numbers_;
};

/// Empty if the folder has gone.
std::vector<std::string> try_list_folder(int proc, const std::string& folder);

/// Every process in /proc. It is for a cell with its own pids.
std::vector<std::string> list_processes(int proc);

/// Returns nothing as soon as they are seen to have more than `most_threads`.
std::optional<std::vector<std::string>> list_init_and_descendants(int proc,
                                                                  std::optional<std::uint64_t> most_threads);

/// Uses whichever of the above fits the plan. Init is included.
std::vector<std::string> processes_of_cell(const protocol::CellPlan& plan, int proc);

std::uint64_t count_threads(int proc, const std::vector<std::string>& processes);

/// What a cell holds only through descriptors, each counted once, in bytes. Of init's, only a file with the
/// sticky bit counts, as its ContentStore has.
struct OpenFiles {
    std::uint64_t deleted = 0;                    ///< Files on a disk that have been deleted.
    std::uint64_t pipes = 0;                      ///< Unread bytes in pipes.
    std::map<ino_t, std::uint64_t> memory_files;  ///< Files from memfd_create.
    std::set<ino_t> sockets;
};

OpenFiles measure_open_files(int proc, const std::vector<std::string>& processes);

/// Identifies the processes of one step of a session, which inherit it. It is stored as RLIMIT_RSS, which the
/// kernel does not use and the filter keeps a program from changing.
enum class StepTag : std::uint64_t {};

/// Process 0 is the caller.
inline bool try_set_tag(pid_t process, StepTag tag) {
    const rlimit value{static_cast<rlim_t>(tag), static_cast<rlim_t>(tag)};
    return ::prlimit(process, RLIMIT_RSS, &value, nullptr) == 0;
}

/// Tags count down, because init can lower a process's hard limit but not raise it.
class StepTagCounter {
public:
    StepTagCounter();
    StepTag next() { return StepTag{--last_}; }

private:
    std::uint64_t last_;
};

/// The processes that have the tag, except `spared`.
std::vector<pid_t> find_tagged(const protocol::CellPlan& plan, int proc, StepTag tag, pid_t spared);

/// Returns whether any was alive.
bool kill_each(int proc, const std::vector<pid_t>& processes);

/// Whether a process has an end of a pipe that has no name.
bool holds_a_pipe(int proc, pid_t process);

}  // namespace agentbox::cell
