#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "protocol/spawner_messages.hpp"

// A cell's counters. Each is empty where the kernel does not keep it.
namespace agentbox::limits {

std::optional<std::chrono::nanoseconds> cpu_time(const protocol::Meter& meter);
std::optional<std::uint64_t> peak_memory(const protocol::Meter& meter);

/// Whether the kernel has killed one of its processes for want of memory.
bool ran_out_of_memory(const protocol::Meter& meter);

}  // namespace agentbox::limits
