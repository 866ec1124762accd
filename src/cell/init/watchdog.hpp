#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/plan.hpp"
#include "base/sys/poll_set.hpp"
#include "cell/init/memory_meter.hpp"

namespace agentbox::cell {

/// Enforces the limits that no cgroup or mount does, by sampling the whole cell.
class Watchdog {
public:
    Watchdog(const protocol::CellPlan& plan, int proc, MemoryMeter& memory, std::string private_folder,
             int storage)
        : plan_{plan}, proc_{proc}, meter_{memory}, folder_{std::move(private_folder)}, storage_{storage} {}

    /// Begins sampling, if the plan has a limit that needs it.
    void start();
    void watch(sys::PollSet& events) const { events.wake_at(next_sample_); }

    /// Takes a sample if one is due. Returns the limit that was exceeded, if any.
    std::optional<protocol::Exit::Ending> check();

    /// By how much the last sample was over limits.memory.
    [[nodiscard]] std::uint64_t excess_memory() const {
        return memory_ - std::min(memory_, plan_.limits.memory.value_or(memory_));
    }

    /// How many samples in a row have been over limits.memory, the last one included.
    [[nodiscard]] std::uint64_t samples_over_memory() const { return samples_over_memory_; }

    /// Whether the cell was seen to have all the tasks that its rlimit allows. Ask as the program ends.
    [[nodiscard]] bool ran_out_of_tasks() const;

    /// For a session: how often the cell has come to have all those tasks. `count_tasks` takes one more
    /// sample.
    [[nodiscard]] std::uint64_t times_out_of_tasks() const { return times_out_of_tasks_; }
    void count_tasks();

    /// Adds the cell's CPU time and peak memory so far, from the samples and from the reaped children.
    [[nodiscard]] protocol::Exit with_usage(protocol::Exit exit) const;

    /// Measures it now. Empty unless limits.disk is sampled, so that no write would fail at it.
    [[nodiscard]] std::optional<std::uint64_t> disk_left() const;

private:
    [[nodiscard]] std::uint64_t measure_disk(std::uint64_t most) const;
    std::optional<protocol::Exit::Ending> check_processes();
    bool is_over_disk();
    bool could_be_over_disk(std::uint64_t most);
    void note_tasks(std::uint64_t tasks);
    void sample(const std::vector<std::string>& processes);

    const protocol::CellPlan& plan_;
    int proc_;
    MemoryMeter& meter_;
    std::string folder_;
    int storage_;
    sys::Clock::time_point next_disk_sample_;
    sys::Clock::time_point disk_sample_due_;  ///< Even if the host's disk has not filled.
    std::uint64_t free_on_host_ = 0;
    std::uint64_t most_disk_used_ = 0;  ///< The last measure, plus all that the host's disk has lost since.
    std::optional<sys::Clock::time_point> next_sample_;
    std::uint64_t memory_ = 0;
    std::uint64_t peak_memory_ = 0;
    std::uint64_t samples_over_memory_ = 0;
    std::uint64_t cpu_nanoseconds_ = 0;
    std::map<std::string, std::uint64_t> own_ticks_;  ///< Each process's CPU time at the last sample.
    std::uint64_t ticks_seen_ = 0;
    std::uint64_t peak_tasks_ = 0;
    bool has_all_tasks_ = false;
    std::uint64_t times_out_of_tasks_ = 0;
};

}  // namespace agentbox::cell
