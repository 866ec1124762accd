#include "levels/cgroups/meter.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::cgroups {
namespace {

constexpr int few_descriptors = 128;

std::string path_in(const std::string& folder, std::string_view file) {
    return folder.empty() ? "" : sys::join(folder, file);
}

std::string text_in(const std::string& folder, std::string_view file) {
    return sys::try_read_file(path_in(folder, file)).value_or("");
}

/// With cgroup v1, some kernels, such as 6.18, count no failure at the limit on memory and swap together.
/// The peak is then the only sign of one, though it does not say when.
bool was_full_uncounted(const std::string& folder) {
    // The kernel kills only for a charge of up to eight pages.
    const std::uint64_t largest_charge = 8 * ::sysconf(_SC_PAGESIZE);
    const auto failures = sys::leading_number(text_in(folder, "memory.memsw.failcnt"));
    const auto peak = sys::leading_number(text_in(folder, "memory.memsw.max_usage_in_bytes"));
    const auto limit = sys::leading_number(text_in(folder, "memory.memsw.limit_in_bytes"));
    return failures == 0U && peak && limit && *peak + largest_charge > *limit;
}

}  // namespace

void Counters::File::hold() {
    held = sys::Fd{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    if (held.get() <= STDERR_FILENO || held.get() >= few_descriptors) held.close();
}

std::string Counters::File::read() const {
    if (!held) return sys::try_read_file(path).value_or("");
    std::array<char, 1024> buffer{};
    const auto count = ::pread(held.get(), buffer.data(), buffer.size(), 0);
    return {buffer.data(), count > 0 ? static_cast<std::size_t>(count) : 0};
}

Counters::Counters(const protocol::CounterPaths& meter, sys::Fd report)
    : meter_{meter},
      report_{std::move(report)},
      is_v2_{meter.mechanism == protocol::LimitMechanism::cgroup_v2},
      cpu_{path_in(meter.cpu_folder, is_v2_ ? "cpu.stat" : "cpuacct.usage")},
      peak_{path_in(meter.memory_folder, is_v2_ ? "memory.peak" : "memory.max_usage_in_bytes")},
      events_{path_in(meter.memory_folder, is_v2_ ? "memory.events" : "memory.oom_control")},
      forks_{path_in(meter.pids_folder, "pids.events")} {
    cpu_.hold();
    peak_.hold();
    forks_.hold();
    if (!is_v2_) earlier_refusals_ = refused_forks();
}

std::optional<protocol::GuestReport> Counters::guest_report() const {
    protocol::GuestReport report;
    if (!report_ || ::pread(report_.get(), &report, sizeof report, 0) < 0) return std::nullopt;
    return report;
}

std::optional<std::chrono::nanoseconds> Counters::cpu_time() const {
    const auto count =
        is_v2_ ? sys::keyed_number(cpu_.read(), "usage_usec") : sys::leading_number(cpu_.read());
    if (count) return std::chrono::nanoseconds{*count * (is_v2_ ? 1000 : 1)};
    constexpr std::uint64_t longest = std::uint64_t{1} << 62U;
    const auto guest = guest_report();
    return guest ? std::optional{std::chrono::nanoseconds{std::min(guest->cpu_nanoseconds, longest)}}
                 : std::nullopt;
}

std::optional<std::uint64_t> Counters::peak_memory() const {
    if (const auto guest = guest_report()) return guest->peak_memory;
    return sys::leading_number(peak_.read());
}

std::uint64_t Counters::refused_forks() const {
    if (const auto guest = guest_report()) return guest->refused_forks;
    return sys::keyed_number(forks_.read(), "max").value_or(earlier_refusals_) - earlier_refusals_;
}

std::uint64_t Counters::memory_kills() const {
    return sys::keyed_number(events_.read(), "oom_kill").value_or(0) +
           guest_report().value_or(protocol::GuestReport{}).memory_kills;
}

std::uint64_t Counters::times_memory_was_full(const std::string& folder) const {
    if (is_v2_) return sys::keyed_number(text_in(folder, "memory.events.local"), "oom").value_or(0);
    return sys::leading_number(text_in(folder, "memory.failcnt")).value_or(0) +
           sys::leading_number(text_in(folder, "memory.memsw.failcnt")).value_or(0);
}

LimitCounts Counters::limit_counts() const {
    return {times_memory_was_full(meter_.memory_folder), times_memory_was_full(meter_.tenant_folder),
            is_v2_ ? sys::keyed_number(text_in(meter_.tenant_folder, "pids.events.local"), "max").value_or(0)
                   : 0};
}

LimitOwner Counters::memory_limit_owner(const LimitCounts& before) const {
    const auto now = limit_counts();
    const bool was_in_guest = guest_report().value_or(protocol::GuestReport{}).memory_kills > 0;
    if (was_in_guest || now.cell_memory > before.cell_memory) return LimitOwner::cell;
    if (now.tenant_memory > before.tenant_memory) return LimitOwner::tenant;
    if (was_full_uncounted(meter_.memory_folder)) return LimitOwner::cell;
    return was_full_uncounted(meter_.tenant_folder) ? LimitOwner::tenant : LimitOwner::host;
}

LimitOwner Counters::process_limit_owner() const {
    if (!has_tenant() || guest_report()) return LimitOwner::cell;
    const auto peak = sys::leading_number(text_in(meter_.pids_folder, "pids.peak"));
    const auto most = sys::leading_number(text_in(meter_.pids_folder, "pids.max"));
    if (!most || (peak && *peak < *most)) return LimitOwner::tenant;
    // Where the kernel keeps no peak, the lower of the two limits is the likelier.
    const auto tenant = sys::parent_of(sys::parent_of(meter_.pids_folder));
    const auto most_for_tenant = sys::leading_number(text_in(tenant, "pids.max"));
    return most_for_tenant && *most_for_tenant < *most ? LimitOwner::tenant : LimitOwner::cell;
}

}  // namespace agentbox::cgroups
