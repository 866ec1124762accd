#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/protocol/channel.hpp"
#include "base/protocol/failure.hpp"
#include "base/protocol/plan.hpp"

// Between the host and the spawner, and between the spawner and its templates.
namespace agentbox::protocol {

/// The descriptor of a new spawner's or template's socket. The spawner also gets the host's pidfd.
inline constexpr int helper_socket = 3;
inline constexpr int host_handle = 4;

using CellId = std::uint64_t;

enum class CellKind : std::uint8_t { native, python };

struct CellSpec {
    CellKind kind = CellKind::native;
    std::vector<Bind> inputs;
    bool runs_compiled_code = false;  ///< These two are set only where they make a difference.
    bool needs_proc = false;
    bool is_session = false;
    std::string overlay{};
    std::string workspace = layout::workspace;  ///< It is elsewhere only if the overlay is.
    std::vector<Bind> writes{};
    LateFolders late_folders = LateFolders::none;  ///< If set, the cell awaits an AttachFolders.
    AGENTBOX_FIELDS(kind, inputs, runs_compiled_code, needs_proc, is_session, overlay, workspace, writes,
                    late_folders)
};

struct BuildCell {
    CellId id = 0;
    CellSpec spec;
    AGENTBOX_FIELDS(id, spec)
};

/// Gives a spare the inputs and overlay of `spec`. Its init then reports Ready again.
struct AttachFolders {
    CellId id = 0;
    CellSpec spec;
    AGENTBOX_FIELDS(id, spec)
};

/// Cells that are built from now on are under this tenant's quota, which has the plan's values.
struct ChangeTenant {
    std::string tenant;
    AGENTBOX_FIELDS(tenant)
};

/// Kills the cell, and removes its cgroups once it is gone.
struct ReleaseCell {
    CellId id = 0;
    AGENTBOX_FIELDS(id)
};

enum class LimitMechanism : std::uint8_t { cgroup_v2, cgroup_v1, rlimit };

struct SpawnerReady {
    LimitMechanism limits{};
    int landlock = 0;
    std::vector<std::string> unenforced;
    std::vector<std::string> warnings;
    bool observes = false;
    bool pretends_users = false;
    StorageKind storage = StorageKind::memory;
    AGENTBOX_FIELDS(limits, landlock, unenforced, warnings, observes, pretends_users, storage)
};

/// Where a cell's counters are read. The folders are empty where there is no cgroup.
struct CounterPaths {
    LimitMechanism mechanism = LimitMechanism::rlimit;
    std::string memory_folder;
    std::string cpu_folder;
    std::string pids_folder;
    std::string tenant_folder;  ///< Of the memory controller, if there is a quota.
    AGENTBOX_FIELDS(mechanism, memory_folder, cpu_folder, pids_folder, tenant_folder)
};

/// The counters that only a microVM's kernel has. The outer cell writes them to a file for the host before it
/// forwards any later message.
struct GuestReport {
    std::uint64_t cpu_nanoseconds = 0;
    std::uint64_t peak_memory = 0;
    std::uint64_t memory_kills = 0;
    std::uint64_t refused_forks = 0;
    std::uint64_t landlock = 0;
    AGENTBOX_FIELDS(cpu_nanoseconds, peak_memory, memory_kills, refused_forks, landlock)
};

/// Carries the cell's socket, then the file of its GuestReport if it has one.
struct CellBuilt {
    CellId id = 0;
    CounterPaths meter;
    bool has_report = false;
    AGENTBOX_FIELDS(id, meter, has_report)
};

struct CellFailed {
    CellId id = 0;
    Failure failure;
    AGENTBOX_FIELDS(id, failure)
};

/// What preloading depended on. A call that would change any of it must run cold.
struct TemplateReady {
    std::vector<std::string> modules;    ///< Top-level ones that a cold interpreter would not have.
    std::vector<std::string> variables;  ///< Environment variables that those modules read.
    AGENTBOX_FIELDS(modules, variables)
};

/// Carries the cell's socket, and its v2 cgroup if it has one.
struct CloneCell {
    CellId id = 0;
    bool has_cgroup = false;
    AGENTBOX_FIELDS(id, has_cgroup)
};

/// Carries the pidfd of the cell's init.
struct CellCloned {
    CellId id = 0;
    AGENTBOX_FIELDS(id)
};

using ToSpawner = std::variant<Plan, BuildCell, AttachFolders, ChangeTenant, ReleaseCell>;
using FromSpawner = std::variant<SpawnerReady, Failure, TemplateReady, CellBuilt, CellFailed>;
using ToTemplate = std::variant<CellPlan, CloneCell>;
using FromTemplate = std::variant<TemplateReady, Failure, CellCloned, CellFailed>;

// messages.cpp compiles these once, for all their users.
extern template void encode(const ToSpawner&, std::string&);
extern template ToSpawner decode(std::string_view);
extern template void encode(const FromSpawner&, std::string&);
extern template FromSpawner decode(std::string_view);
extern template void encode(const ToTemplate&, std::string&);
extern template ToTemplate decode(std::string_view);
extern template void encode(const FromTemplate&, std::string&);
extern template FromTemplate decode(std::string_view);

}  // namespace agentbox::protocol
