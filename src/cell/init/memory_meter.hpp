#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/protocol/plan.hpp"
#include "base/sys/fd.hpp"
#include "base/sys/poll_set.hpp"
#include "cell/init/processes.hpp"

namespace agentbox::cell {

/// Adds up a cell's memory where no cgroup does.
class MemoryMeter {
public:
    MemoryMeter(const protocol::CellPlan& plan, int proc, sys::Fd socket_diagnostics)
        : plan_{plan}, proc_{proc}, socket_diagnostics_{std::move(socket_diagnostics)} {}

    /// Leaves out a call's input file, which is charged to the host.
    void exempt(const sys::Fd& input_file);

    std::uint64_t measure(const std::vector<std::string>& processes);

    /// Each process's share of the last measure. It is empty if /proc does not show that.
    [[nodiscard]] const std::map<pid_t, std::uint64_t>& by_process() const { return by_process_; }

private:
    struct Mapped {
        std::uint64_t own = 0;
        std::uint64_t shared = 0;
        std::string thread{};  ///< The folder in /proc that showed these.
    };

    void measure_unmapped(const std::vector<std::string>& processes);
    [[nodiscard]] Mapped mapped_by(const std::string& process) const;
    [[nodiscard]] std::uint64_t only_in_mappings_of(const std::string& thread) const;

    const protocol::CellPlan& plan_;
    int proc_;
    sys::Fd socket_diagnostics_;
    std::set<ino_t> input_files_;
    std::map<pid_t, std::uint64_t> by_process_;

    sys::Clock::time_point next_unmapped_sample_;
    OpenFiles open_files_;
    std::uint64_t unmapped_ = 0;
};

/// Opens the netlink socket that reports sockets' buffers. The program's filter refuses that, so do it first.
sys::Fd open_socket_diagnostics();

}  // namespace agentbox::cell
