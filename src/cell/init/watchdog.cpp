#include "cell/init/watchdog.hpp"

#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/sys/tree.hpp"
#include "cell/init/processes.hpp"

namespace agentbox::cell {
namespace {

constexpr auto period = std::chrono::milliseconds{10};
constexpr auto longest_without_walk = std::chrono::seconds{2};
constexpr auto slow_period = std::chrono::milliseconds{50};

std::uint64_t nanoseconds(timeval time) {
    return std::chrono::nanoseconds{std::chrono::seconds{time.tv_sec} +
                                    std::chrono::microseconds{time.tv_usec}}
        .count();
}

struct Ticks {
    std::uint64_t own = 0;
    std::uint64_t of_reaped_children = 0;
    std::uint64_t threads = 0;
};

Ticks ticks_in(const ProcessStat& stat) {
    return {stat.number(14) + stat.number(15), stat.number(16) + stat.number(17), stat.number(20)};
}

}  // namespace

void Watchdog::start() {
    if (plan_.is_sampled()) next_sample_ = sys::Clock::now() + period;
}

std::optional<protocol::Exit::Ending> Watchdog::check() {
    if (!next_sample_ || sys::Clock::now() < *next_sample_) return std::nullopt;
    const bool samples_processes = plan_.watchdog || plan_.samples_tasks();
    auto ending = samples_processes ? check_processes() : std::nullopt;
    // A session's programs can go on after over_memory, so it must not hide the limits that end a session.
    const bool may_go_on = !ending || ending == protocol::Exit::Ending::over_memory;
    if (may_go_on && plan_.samples_disk() && is_over_disk()) ending = protocol::Exit::Ending::over_disk;
    const bool can_wait = plan_.has_slow_system_calls() || (!samples_processes && plan_.has_own_mounts());
    next_sample_ = sys::Clock::now() + (can_wait ? slow_period : period);
    return ending;
}

std::optional<protocol::Exit::Ending> Watchdog::check_processes() {
    using Ending = protocol::Exit::Ending;
    const auto& limits = plan_.limits;
    const auto most_tasks = plan_.samples_tasks() ? limits.tasks : std::nullopt;
    const auto processes =
        plan_.has_own_pids() ? list_processes(proc_) : list_init_and_descendants(proc_, most_tasks);
    if (!processes) return Ending::over_processes;
    if (plan_.has_own_pids() && most_tasks && count_threads(proc_, *processes) > *most_tasks)
        return Ending::over_processes;
    if (!plan_.watchdog) return std::nullopt;
    sample(*processes);
    if (limits.cpu_nanoseconds && cpu_nanoseconds_ > *limits.cpu_nanoseconds) return Ending::over_cpu;
    if (excess_memory() > 0) return Ending::over_memory;
    return std::nullopt;
}

/// Nothing counts the forks that the rlimit refuses, so this goes by the peak, and by the processes left now.
bool Watchdog::ran_out_of_tasks() const {
    if (!plan_.has_task_rlimit()) return false;
    const auto left = list_processes(proc_).size();
    return std::max<std::uint64_t>(peak_tasks_, left + 1) >=
           std::max<std::uint64_t>(plan_.limits.tasks.value_or(0), 3);
}

void Watchdog::count_tasks() {
    if (plan_.has_task_rlimit()) note_tasks(count_threads(proc_, list_processes(proc_)));
}

void Watchdog::note_tasks(std::uint64_t tasks) {
    peak_tasks_ = std::max(peak_tasks_, tasks);
    // With room for only one program, having it shows nothing.
    const bool has_all =
        plan_.has_task_rlimit() && tasks >= std::max<std::uint64_t>(plan_.limits.tasks.value_or(0), 3);
    if (has_all && !has_all_tasks_) ++times_out_of_tasks_;
    has_all_tasks_ = has_all;
}

std::uint64_t Watchdog::measure_disk(std::uint64_t most) const {
    return (storage_ >= 0 ? sys::measure_tree(".", most, storage_) : sys::measure_tree(folder_, most)) +
           measure_open_files(proc_, processes_of_cell(plan_, proc_)).deleted;
}

std::optional<std::uint64_t> Watchdog::disk_left() const {
    const auto most = plan_.limits.disk;
    if (!most || !plan_.samples_disk()) return std::nullopt;
    return *most - std::min(*most, measure_disk(*most));
}

/// A large tree is walked less often, so that the walk takes a small share of the cell's time.
bool Watchdog::is_over_disk() {
    const auto most = plan_.limits.disk;
    if (!most || !could_be_over_disk(*most) || sys::Clock::now() < next_disk_sample_) return false;
    const auto began = sys::Clock::now();
    most_disk_used_ = measure_disk(*most);
    const auto took = sys::Clock::now() - began;
    next_disk_sample_ = began + 10 * took;
    disk_sample_due_ = began + std::max<sys::Clock::duration>(100 * took, longest_without_walk);
    return most_disk_used_ > *most;
}

/// The cell cannot have grown by more than the host's disk has, unless others were deleting files meanwhile.
bool Watchdog::could_be_over_disk(std::uint64_t most) {
    struct statvfs disk{};
    if (storage_ < 0 || ::fstatvfs(storage_, &disk) != 0) return true;
    const std::uint64_t free = disk.f_bfree * disk.f_frsize;
    const auto before = std::exchange(free_on_host_, free);
    most_disk_used_ += before - std::min(before, free);
    return most_disk_used_ > most || sys::Clock::now() >= disk_sample_due_;
}

void Watchdog::sample(const std::vector<std::string>& processes) {
    std::uint64_t ticks_accounted = 0;
    std::uint64_t tasks = 0;
    std::map<std::string, std::uint64_t> own_ticks;
    for (const auto& process : processes) {
        const Ticks ticks = ticks_in({proc_, process});
        ticks_accounted += ticks.of_reaped_children;
        tasks += ticks.threads;
        if (process == std::to_string(::getpid())) continue;
        ticks_accounted += ticks.own;
        ticks_seen_ += ticks.own - std::min(ticks.own, own_ticks_[process]);
        own_ticks[process] = ticks.own;
    }
    own_ticks_ = std::move(own_ticks);
    note_tasks(tasks);
    // The kernel's total misses children that nobody waits for, and ours misses those that live between
    // samples.
    const std::uint64_t tick = std::nano::den / ::sysconf(_SC_CLK_TCK);
    cpu_nanoseconds_ = std::max(cpu_nanoseconds_, std::max(ticks_accounted, ticks_seen_) * tick);
    memory_ = meter_.measure(processes);
    peak_memory_ = std::max(peak_memory_, memory_);
    samples_over_memory_ = excess_memory() > 0 ? samples_over_memory_ + 1 : 0;
}

protocol::Exit Watchdog::with_usage(protocol::Exit exit) const {
    rusage reaped{};
    ::getrusage(RUSAGE_CHILDREN, &reaped);
    exit.cpu_nanoseconds =
        std::max(cpu_nanoseconds_, nanoseconds(reaped.ru_utime) + nanoseconds(reaped.ru_stime));
    exit.peak_memory = std::max<std::uint64_t>(peak_memory_, reaped.ru_maxrss * 1024);
    return exit;
}

}  // namespace agentbox::cell
