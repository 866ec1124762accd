#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <agentbox/violation.hpp>

#include "base/protocol/wire.hpp"

// A policy compiled to plain data, which the helpers apply without further decisions.
namespace agentbox::protocol {

struct RootEntry {
    enum class Kind : std::uint8_t {
        folder,
        file,    ///< `value` is its content.
        link,    ///< `value` is its target.
        bind,    ///< `value` is the host's path.
        device,  ///< `value` is the host's path.
        hide,    ///< Covers a file inside a bind with an empty one.
    };
    Kind kind{};
    std::string path;
    std::string value;
    AGENTBOX_FIELDS(kind, path, value)
};

struct Bind {
    std::string from;
    std::string at;
    AGENTBOX_FIELDS(from, at)
};

/// The cgroup that all of a tenant's cells are under.
struct QuotaPlan {
    std::string tenant;
    std::optional<double> cpus;
    std::optional<std::uint64_t> memory;
    std::optional<std::uint64_t> tasks;
    AGENTBOX_FIELDS(tenant, cpus, memory, tasks)
};

struct Rlimit {
    int resource = 0;
    std::uint64_t value = 0;
    std::string name;  ///< For an error.
    AGENTBOX_FIELDS(resource, value, name)
};

struct LimitPlan {
    std::optional<std::uint64_t> cpu_nanoseconds;
    std::optional<double> cpus;
    std::optional<std::uint64_t> memory;
    std::optional<std::uint64_t> disk;
    std::optional<std::uint64_t> disk_io;
    std::optional<std::uint64_t> tasks;   ///< The policy's processes, and init.
    std::vector<Rlimit> program_rlimits;  ///< The worker sets these just before the program starts.
    std::optional<std::uint64_t> stack;   ///< If unset, the host's own limit stays.
    bool require_cgroups = false;
    std::string cgroup;
    bool move_to_leaf = false;
    std::string runtime_folder;  ///< The host's $XDG_RUNTIME_DIR.
    std::optional<QuotaPlan> quota;
    AGENTBOX_FIELDS(cpu_nanoseconds, cpus, memory, disk, disk_io, tasks, program_rlimits, stack,
                    require_cgroups, cgroup, move_to_leaf, runtime_folder, quota)
};

/// For a cell with no namespaces, which sees the host's own paths.
struct ProcessPlan {
    std::vector<std::string> readable;
    std::vector<std::string> unreadable;  ///< Exceptions to `readable`.
    std::string temporary_folder;
    AGENTBOX_FIELDS(readable, unreadable, temporary_folder)
};

struct ObservePlan {
    bool enabled = false;
    bool reads = false;
    std::optional<Severity> stop_on;
    AGENTBOX_FIELDS(enabled, reads, stop_on)
};

/// A seccomp rule's condition on one argument.
struct ArgumentTest {
    enum class Kind : std::uint8_t { equal, unequal, greater };
    unsigned argument = 0;
    Kind kind{};
    std::uint64_t value = 0;
    std::uint64_t mask = ~std::uint64_t{0};
    AGENTBOX_FIELDS(argument, kind, value, mask)

    [[nodiscard]] bool passes(std::span<const std::uint64_t, 6> arguments) const {
        const std::uint64_t given = arguments[argument] & mask;
        return kind == Kind::greater ? given > value : (given == value) == (kind == Kind::equal);
    }
};

/// A rule by which the program's filter hands a system call to init.
struct NotifiedCall {
    enum class Answer : std::uint8_t {
        forbid,        ///< The call fails with `error`.
        unsupported,   ///< Likewise, but only because the cell has no namespaces.
        proceed,       ///< The kernel performs it, within the other walls.
        broker,        ///< Init performs it.
        dummy_socket,  ///< It returns a socket that can reach nothing.
        signal,        ///< It may cause a signal. Init notes that, and the kernel performs it.
        stack,         ///< It reads the limit on the stack.
        unblock,       ///< It would make a descriptor non-blocking, which the call's own outputs never are.
    };
    int number = 0;
    std::string name;
    Answer answer{};
    int error = 0;
    std::vector<ArgumentTest> tests{};
    /// If this argument is the caller's own pid, the call proceeds.
    std::optional<unsigned> process_argument{};
    AGENTBOX_FIELDS(number, name, answer, error, tests, process_argument)
};

/// What each cell's init applies.
struct CellPlan {
    enum class Gvisor : std::uint8_t {
        none,
        around,  ///< The cell runs runsc, which needs namespaces, mounts and ptrace, and confines itself.
        inside,  ///< The cell is in gVisor, whose own cell has the mounts and cgroups.
    };

    LimitPlan limits;
    std::optional<ProcessPlan> process;
    std::string scratch_options;
    std::vector<std::string> under_scratch;  ///< Parts of the root that lie under a writable place.
    bool proc = true;
    std::vector<Bind> proc_masks;
    bool only_runtime = false;
    std::vector<std::string> program_folders;  ///< Unreadable under `only_runtime`.
    std::vector<std::string> programs;         ///< Executable even under `only_runtime`.

    ObservePlan observe;
    std::vector<std::uint16_t> proxied_ports;  ///< Empty where there is no network.
    /// Proxied ports that no rule needs, where the proxy only explains its refusal.
    std::vector<std::uint16_t> unneeded_ports;
    std::vector<std::string> java_trust_stores;
    bool has_secret_files = false;

    // The spawner fills these in.
    std::string allowlist;  ///< The two seccomp filters, as BPF.
    std::string denylist;
    std::vector<NotifiedCall> notified;
    std::string loader;
    int landlock = 0;
    bool watchdog = false;  ///< There is no cgroup, so init samples memory and CPU time.
    Gvisor gvisor = Gvisor::none;

    AGENTBOX_FIELDS(limits, process, scratch_options, under_scratch, proc, proc_masks, only_runtime,
                    program_folders, programs, observe, proxied_ports, unneeded_ports, java_trust_stores,
                    has_secret_files, allowlist, denylist, notified, loader, landlock, watchdog, gvisor)

    // Code in a cell asks for the property that it depends on. Only these functions know which level has it.

    [[nodiscard]] bool has_namespaces() const { return !process; }
    [[nodiscard]] bool has_own_mounts() const { return has_namespaces(); }
    [[nodiscard]] bool has_own_pids() const { return has_namespaces(); }
    [[nodiscard]] bool has_own_network() const { return has_namespaces(); }
    /// What a cell without its own mounts may read of the host.
    [[nodiscard]] ProcessPlan host_paths() const { return process.value_or(ProcessPlan{}); }
    [[nodiscard]] bool has_allowlist() const { return gvisor != Gvisor::around; }
    /// If so, the worker loads the denylist and init answers its notifications. Otherwise init loads it.
    [[nodiscard]] bool has_listener() const { return !has_namespaces() || observe.enabled; }
    /// gVisor does not wake the parent of a sys::VforkChild at exec.
    [[nodiscard]] bool supports_vfork_child() const { return gvisor != Gvisor::inside; }
    [[nodiscard]] bool has_slow_system_calls() const { return gvisor == Gvisor::inside; }
    /// Whether /proc shows each process's memory. If not, the kernel's total is the cell's alone.
    [[nodiscard]] bool shows_process_memory() const { return gvisor != Gvisor::inside; }
    /// Whether mapping a file can be relied on to update its access time.
    [[nodiscard]] bool records_access_times() const { return has_own_mounts() && gvisor == Gvisor::none; }
    /// Whether init enforces limits.tasks by counting. Without a user namespace, RLIMIT_NPROC would count all
    /// of the user's processes; and the host's cgroup cannot see those in gVisor.
    [[nodiscard]] bool samples_tasks() const {
        return (watchdog && !has_namespaces()) || gvisor == Gvisor::inside;
    }
    [[nodiscard]] bool has_task_rlimit() const { return watchdog && limits.tasks && !samples_tasks(); }
    /// Whether init enforces any limit by sampling. Without its own mounts, no tmpfs limits a cell's disk.
    [[nodiscard]] bool is_sampled() const { return watchdog || !has_own_mounts() || samples_tasks(); }

    /// The first rule that a call matches, or null.
    [[nodiscard]] const NotifiedCall* find_notified(int number,
                                                    std::span<const std::uint64_t, 6> arguments) const {
        const auto rule = std::ranges::find_if(notified, [&](const NotifiedCall& each) {
            return each.number == number &&
                   std::ranges::all_of(each.tests, [&](const auto& test) { return test.passes(arguments); });
        });
        return rule == notified.end() ? nullptr : &*rule;
    }

    /// A descriptor so high that a process which closes it must have used up limits.open_files. It is not the
    /// last, which shells keep for themselves. A low limit has none, since the worker needs the first few
    /// descriptors before init can answer.
    [[nodiscard]] std::optional<int> sentinel_descriptor() const {
        const auto open_files = std::ranges::find(limits.program_rlimits, RLIMIT_NOFILE, &Rlimit::resource);
        if (!observe.enabled || open_files == limits.program_rlimits.end() || open_files->value < 32)
            return std::nullopt;
        return static_cast<int>(open_files->value) - 2;
    }
};

struct PythonPlan {
    std::vector<std::string> argv;
    std::vector<std::string> environment;
    std::string script;  ///< The template's own main.py.
    bool preloads = false;
    AGENTBOX_FIELDS(argv, environment, script, preloads)
};

/// A program with a kernel of its own. It runs in an outer cell, and the program's cell is inside it.
struct EnginePlan {
    enum class Kind : std::uint8_t { gvisor, microvm };
    Kind kind{};
    std::vector<std::string> argv;
    /// Added to the program's root for gVisor. It replaces that root for a VM.
    std::vector<RootEntry> root;
    std::optional<std::uint64_t> memory;  ///< These two limit the outer cell.
    std::optional<std::uint64_t> tasks;
    /// A group of the host that a root host's cells need, to open a device.
    std::optional<unsigned> group{};
    AGENTBOX_FIELDS(kind, argv, root, memory, tasks, group)
};

struct Plan {
    std::vector<RootEntry> root;
    CellPlan cell;
    PythonPlan python;
    std::vector<std::string> hide;
    std::optional<EnginePlan> engine{};
    AGENTBOX_FIELDS(root, cell, python, hide, engine)
};

}  // namespace agentbox::protocol
