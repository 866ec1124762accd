#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include <agentbox/violation.hpp>

#include "base/protocol/account.hpp"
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

    /// The most that a session's interpreter gets in one allocation. OpenBLAS asks for up to 128 MiB for each
    /// thread and touches little of it, so that much is allowed under any limit.
    [[nodiscard]] std::optional<std::uint64_t> largest_allocation() const {
        return memory ? std::optional{std::max(*memory, std::uint64_t{128} << 20U)} : std::nullopt;
    }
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
        debug,         ///< It makes a debugger a process's tracer, so init must cease to be.
        stack,         ///< It reads the limit on the stack.
        unblock,       ///< It would make a descriptor non-blocking, which the call's own outputs never are.
        allocation,    ///< It asks for more memory at once than the cell may have.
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

/// For a cell that has root and other users.
struct UserPlan {
    Account usual;             ///< Who a program runs as, unless its job names another.
    bool grants_root = false;  ///< If not, every program is `usual`, and can gain nothing.
    /// The spawner sets this if it has only one id. Changes of user and owner then succeed and do nothing.
    bool is_pretended = false;
    AGENTBOX_FIELDS(usual, grants_root, is_pretended)
};

/// Where a cell's own files are.
enum class StorageKind : std::uint8_t {
    memory,     ///< A tmpfs.
    disk_file,  ///< A file system of its own in a file, whose size is the limit.
    folder,     ///< A folder of the host, whose size init samples.
};

/// For a cell whose root is its own overlay on an image.
struct ImageRootPlan {
    bool is_writable = false;
    std::string working_folder;  ///< Init makes it if need be.
    /// For a build: /workspace and the other usual places are not made, since the image would keep them.
    bool is_bare = false;
    AGENTBOX_FIELDS(is_writable, working_folder, is_bare)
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
    std::vector<std::uint16_t> proxied_ports;            ///< Empty where there is no network.
    std::vector<std::uint16_t> ports_of_hosts_loopback;  ///< On these, "localhost" leads to the proxy too.
    std::vector<std::string> java_trust_stores;
    bool has_secret_files = false;
    std::optional<UserPlan> users;
    std::optional<ImageRootPlan> image_root;
    bool debuggers = false;
    StorageKind storage = StorageKind::memory;  ///< The spawner falls back from a file to a folder.

    // The spawner fills these in.
    std::string allowlist;  ///< The two seccomp filters, as BPF.
    std::string denylist;
    std::vector<NotifiedCall> notified;
    std::string loader;
    int landlock = 0;
    bool watchdog = false;   ///< There is no cgroup, so init samples memory and CPU time.
    bool can_listen = true;  ///< This host lets init answer a program's system calls.
    Gvisor gvisor = Gvisor::none;

    AGENTBOX_FIELDS(limits, process, scratch_options, under_scratch, proc, proc_masks, only_runtime,
                    program_folders, programs, observe, proxied_ports, ports_of_hosts_loopback,
                    java_trust_stores, has_secret_files, users, image_root, debuggers, storage, allowlist,
                    denylist, notified, loader, landlock, watchdog, can_listen, gvisor)

    // Code in a cell asks for the property that it depends on. Only these functions know which level has it.

    [[nodiscard]] bool has_namespaces() const { return !process; }
    [[nodiscard]] bool has_own_mounts() const { return has_namespaces(); }
    [[nodiscard]] bool has_own_pids() const { return has_namespaces(); }
    [[nodiscard]] bool has_own_network() const { return has_namespaces(); }
    /// What a cell without its own mounts may read of the host.
    [[nodiscard]] ProcessPlan host_paths() const { return process.value_or(ProcessPlan{}); }
    [[nodiscard]] bool has_allowlist() const { return gvisor != Gvisor::around; }
    /// If so, the worker loads the denylist and init answers its notifications. Otherwise init loads it.
    [[nodiscard]] bool has_listener() const {
        return !has_namespaces() || observe.enabled || (image_root && can_listen);
    }
    /// gVisor does not wake the parent of a sys::VforkChild at exec. And a change of user would set whether
    /// the memory that it shares with init is dumpable.
    [[nodiscard]] bool supports_vfork_child() const { return gvisor != Gvisor::inside && !users; }
    [[nodiscard]] bool grants_root() const { return users && users->grants_root; }
    [[nodiscard]] bool has_writable_root() const { return image_root && image_root->is_writable; }
    /// Debuggers write to /proc/PID/mem, and services to their own settings there.
    [[nodiscard]] std::optional<Account> usual_account() const {
        return users ? std::optional{users->usual} : std::nullopt;
    }
    [[nodiscard]] bool has_writable_proc() const { return debuggers || grants_root(); }
    /// Whether init holds limits.disk by measuring the cell's files.
    [[nodiscard]] bool samples_disk() const { return !has_own_mounts() || storage == StorageKind::folder; }
    [[nodiscard]] bool has_slow_system_calls() const { return gvisor == Gvisor::inside; }
    /// Whether /proc shows each process's memory. If not, the kernel's total is the cell's alone.
    [[nodiscard]] bool shows_process_memory() const { return gvisor != Gvisor::inside; }
    /// Whether mapping a file can be relied on to update its access time.
    [[nodiscard]] bool records_access_times() const { return has_own_mounts() && gvisor == Gvisor::none; }
    /// Whether init enforces limits.tasks by counting. Without a user namespace, RLIMIT_NPROC would count all
    /// of the user's processes; it counts each of a cell's users apart; and the host's cgroup cannot see
    /// those in gVisor.
    [[nodiscard]] bool samples_tasks() const {
        return (watchdog && (!has_namespaces() || grants_root())) || gvisor == Gvisor::inside;
    }
    [[nodiscard]] bool has_task_rlimit() const {
        return watchdog && limits.tasks && has_namespaces() && gvisor != Gvisor::inside;
    }
    /// Whether init enforces any limit by sampling.
    [[nodiscard]] bool is_sampled() const { return watchdog || samples_disk() || samples_tasks(); }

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

/// Which folders a cell that is built ahead can be given when its call comes.
enum class LateFolders : std::uint8_t {
    none,
    inputs,
    overlay,  ///< An overlay, and any inputs.
};

struct PythonPlan {
    std::vector<std::string> argv;
    std::vector<std::string> environment;
    std::string script;  ///< The template's own main.py.
    bool preloads = false;
    /// An image's interpreter is not trusted to be a template, so each spare starts its own within its walls.
    bool starts_in_cell = false;
    AGENTBOX_FIELDS(argv, environment, script, preloads, starts_in_cell)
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

/// The first of the ids that /etc/subuid and /etc/subgid give a host that is not root.
struct SubordinateIds {
    std::uint32_t first_user = 0;
    std::uint32_t first_group = 0;
    AGENTBOX_FIELDS(first_user, first_group)
};

struct Plan {
    std::vector<RootEntry> root;
    CellPlan cell;
    PythonPlan python;
    std::vector<std::string> hide;
    std::optional<EnginePlan> engine{};
    std::vector<std::string> layers{};  ///< The folders of an image, the top one first.
    std::optional<SubordinateIds> subordinate_ids{};
    std::string storage_folder{};  ///< Where cells' files go, if on disk.
    std::string empty_disk{};      ///< A file to copy for StorageKind::disk_file.
    /// A folder of the image store that our own program changes directly, and its place in the cell.
    std::optional<Bind> store_folder{};
    AGENTBOX_FIELDS(root, cell, python, hide, engine, layers, subordinate_ids, storage_folder, empty_disk,
                    store_folder)
};

/// Exchanges the parts that come from a search of the host's runtimes, and that a spawner needs only for its
/// templates. So a spawner can be started with the rest, while the search goes on.
inline void swap_discovered_parts(Plan& one, Plan& other) {
    const auto parts_of = [](Plan& plan) {
        CellPlan& cell = plan.cell;
        return std::tie(plan.root, plan.python, cell.scratch_options, cell.under_scratch, cell.proc,
                        cell.proc_masks, cell.program_folders, cell.programs, cell.java_trust_stores);
    };
    auto ones = parts_of(one);
    auto others = parts_of(other);
    ones.swap(others);
}

}  // namespace agentbox::protocol
