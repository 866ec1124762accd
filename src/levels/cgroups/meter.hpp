#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "base/protocol/spawner_messages.hpp"
#include "base/sys/fd.hpp"

namespace agentbox::cgroups {

/// Whose limit was reached.
enum class LimitOwner : std::uint8_t { cell, tenant, host };

/// How often the kernel has met each limit. A tenant's counts are shared by all its cells.
struct LimitCounts {
    std::uint64_t cell_memory = 0;
    std::uint64_t tenant_memory = 0;
    std::uint64_t tenant_processes = 0;  ///< Only cgroup v2 counts these apart, from Linux 6.11.
};

/// A cell's counters. Each is empty where the kernel does not keep it.
class Counters {
public:
    Counters() = default;

    /// `report` is the file of a GuestReport, which supplies what the outer cell's groups cannot count.
    explicit Counters(const protocol::CounterPaths& meter, sys::Fd report = {});

    [[nodiscard]] std::optional<protocol::GuestReport> guest_report() const;

    [[nodiscard]] std::optional<std::chrono::nanoseconds> cpu_time() const;
    [[nodiscard]] std::optional<std::uint64_t> peak_memory() const;

    [[nodiscard]] std::uint64_t refused_forks() const;

    /// Processes that the kernel has killed for want of memory.
    [[nodiscard]] std::uint64_t memory_kills() const;

    [[nodiscard]] bool has_tenant() const { return !meter_.tenant_folder.empty(); }
    [[nodiscard]] LimitCounts limit_counts() const;

    // Whose limit caused a kill for memory, or a refused fork.
    [[nodiscard]] LimitOwner memory_limit_owner(const LimitCounts& before) const;
    [[nodiscard]] LimitOwner process_limit_owner() const;

    /// Keeps every file open, for a session, whose counters are read at each step.
    void keep_files_open() { events_.hold(); }

private:
    /// A counter's file. Opening it takes longer than reading it, so it is opened early if the host has
    /// descriptors to spare.
    struct File {
        std::string path;
        sys::Fd held;

        void hold();
        [[nodiscard]] std::string read() const;
    };

    [[nodiscard]] std::uint64_t times_memory_was_full(const std::string& folder) const;

    protocol::CounterPaths meter_;
    sys::Fd report_;
    bool is_v2_ = false;
    File cpu_;
    File peak_;
    File events_;
    File forks_;
    std::uint64_t earlier_refusals_ = 0;  ///< Under v1, the group may have been another cell's.
};

}  // namespace agentbox::cgroups
