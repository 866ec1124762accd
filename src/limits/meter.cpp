#include "limits/meter.hpp"

#include "sys/file.hpp"
#include "sys/path.hpp"
#include "sys/text.hpp"

namespace agentbox::limits {
namespace {

bool is_v2(const protocol::Meter& meter) {
    return meter.mechanism == protocol::LimitMechanism::cgroup_v2;
}

std::string read(const std::string& folder, std::string_view file) {
    return folder.empty() ? "" : sys::try_read_file(sys::join(folder, file)).value_or("");
}

}  // namespace

std::optional<std::chrono::nanoseconds> cpu_time(const protocol::Meter& meter) {
    const auto count = is_v2(meter) ? sys::keyed_number(read(meter.cpu_folder, "cpu.stat"), "usage_usec")
                                    : sys::leading_number(read(meter.cpu_folder, "cpuacct.usage"));
    if (!count) return std::nullopt;
    return std::chrono::nanoseconds{*count * (is_v2(meter) ? 1000 : 1)};
}

std::optional<std::uint64_t> peak_memory(const protocol::Meter& meter) {
    return sys::leading_number(
        read(meter.memory_folder, is_v2(meter) ? "memory.peak" : "memory.max_usage_in_bytes"));
}

bool ran_out_of_memory(const protocol::Meter& meter) {
    const auto events = read(meter.memory_folder, is_v2(meter) ? "memory.events" : "memory.oom_control");
    return sys::keyed_number(events, "oom_kill").value_or(0) > 0;
}

}  // namespace agentbox::limits
