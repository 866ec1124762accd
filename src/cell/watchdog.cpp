#include "cell/watchdog.hpp"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "protocol/layout.hpp"
#include "sys/file.hpp"
#include "sys/path.hpp"
#include "sys/text.hpp"

namespace agentbox::cell {
namespace {

constexpr auto period = std::chrono::milliseconds{10};

struct Ticks {
    std::uint64_t own = 0;
    std::uint64_t of_reaped_children = 0;
};

/// From /proc/PID/stat. The name before the last ")" is the program's to choose.
Ticks ticks_in(std::string_view stat) {
    const auto fields = sys::split(stat.substr(stat.rfind(')') + 1), " ");
    const auto number = [&](std::size_t field) {
        constexpr std::size_t first = 3;  // As proc(5) counts them.
        return field - first < fields.size() ? sys::leading_number(fields[field - first]).value_or(0) : 0;
    };
    return {number(14) + number(15), number(16) + number(17)};
}

std::uint64_t scratch_bytes() {
    struct statvfs status{};
    if (::statvfs(layout::workspace, &status) != 0) return 0;
    return (status.f_blocks - status.f_bfree) * status.f_frsize;
}

std::uint64_t sum_of(std::string_view text, std::initializer_list<std::string_view> keys) {
    std::uint64_t kibibytes = 0;
    for (const auto key : keys) kibibytes += sys::keyed_number(text, key).value_or(0);
    return kibibytes * 1024;
}

}  // namespace

Watchdog::Watchdog(const protocol::LimitPlan& limits, int proc)
    : limits_{limits}, proc_{proc}, next_sample_{sys::Clock::now() + period} {}

std::optional<protocol::Exit::Ending> Watchdog::check() {
    if (sys::Clock::now() < next_sample_) return std::nullopt;
    sample();
    next_sample_ = sys::Clock::now() + period;
    if (limits_.memory && peak_memory_ > *limits_.memory) return protocol::Exit::Ending::over_memory;
    if (limits_.cpu_nanoseconds && cpu_nanoseconds_ > *limits_.cpu_nanoseconds) {
        return protocol::Exit::Ending::over_cpu;
    }
    return std::nullopt;
}

/// Pages that forks share count once. A process can refuse that figure, and then they count in full.
std::uint64_t Watchdog::memory_of(const std::string& process) const {
    const auto threads = sys::try_open_beneath(proc_, process + "/task", O_RDONLY | O_DIRECTORY);
    if (!threads) return 0;
    try {
        // The first thread may have exited, and then shows nothing.
        for (const auto& thread : sys::list_folder(threads.get())) {
            const auto read = [&](const char* name) {
                return sys::try_read_file(sys::join(thread, name), threads.get()).value_or("");
            };
            auto bytes = sum_of(read("smaps_rollup"), {"Pss_Anon:", "Pss_Shmem:", "SwapPss:"});
            if (bytes == 0) bytes = sum_of(read("status"), {"RssAnon:", "RssShmem:", "VmSwap:"});
            if (bytes > 0) return bytes;
        }
    } catch (const std::system_error&) {
        return 0;  // It ended meanwhile.
    }
    return 0;
}

void Watchdog::sample() {
    std::uint64_t memory = scratch_bytes();
    std::uint64_t ticks_accounted = 0;
    std::map<std::string, std::uint64_t> own_ticks;
    for (const auto& process : sys::list_folder(proc_)) {
        if (!sys::leading_number(process)) continue;
        const Ticks ticks = ticks_in(sys::try_read_file(process + "/stat", proc_).value_or(""));
        ticks_accounted += ticks.of_reaped_children;
        if (process == "1") continue;
        ticks_accounted += ticks.own;
        ticks_seen_ += ticks.own - std::min(ticks.own, own_ticks_[process]);
        own_ticks[process] = ticks.own;
        memory += memory_of(process);
    }
    own_ticks_ = std::move(own_ticks);
    // The kernel's account loses children that nobody waits for, and ours those that live between samples.
    const std::uint64_t tick = std::nano::den / ::sysconf(_SC_CLK_TCK);
    cpu_nanoseconds_ = std::max(cpu_nanoseconds_, std::max(ticks_accounted, ticks_seen_) * tick);
    peak_memory_ = std::max(peak_memory_, memory);
}

}  // namespace agentbox::cell
