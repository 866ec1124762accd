#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "protocol/cell_messages.hpp"
#include "protocol/plan.hpp"
#include "sys/poll_set.hpp"

namespace agentbox::cell {

/// Holds the memory and CPU time limits where there is no cgroup, by sampling the whole cell.
class Watchdog {
public:
    Watchdog(const protocol::LimitPlan& limits, int proc);

    [[nodiscard]] sys::Clock::time_point next_sample() const { return next_sample_; }

    /// Samples if it is time. Returns the limit that was passed, if one was.
    std::optional<protocol::Exit::Ending> check();

    [[nodiscard]] std::uint64_t peak_memory() const { return peak_memory_; }
    [[nodiscard]] std::uint64_t cpu_nanoseconds() const { return cpu_nanoseconds_; }

private:
    void sample();
    [[nodiscard]] std::uint64_t memory_of(const std::string& process) const;

    const protocol::LimitPlan& limits_;
    int proc_;
    sys::Clock::time_point next_sample_;
    std::uint64_t peak_memory_ = 0;
    std::uint64_t cpu_nanoseconds_ = 0;
    std::map<std::string, std::uint64_t> own_ticks_;  ///< Of the processes in the last sample.
    std::uint64_t ticks_seen_ = 0;
};

}  // namespace agentbox::cell
