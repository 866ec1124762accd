#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "protocol/wire.hpp"

// A policy compiled to plain data, which the helpers apply without further decisions.
namespace agentbox::protocol {

struct RootEntry {
    enum class Kind : std::uint8_t {
        folder,
        file,    ///< `value` is its content.
        link,    ///< `value` is its target.
        bind,    ///< `value` is the host's path.
        device,  ///< `value` is the host's path.
        hide,    ///< An empty file over one that a bind brought in.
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

struct LimitPlan {
    std::optional<std::uint64_t> cpu_nanoseconds;
    std::optional<double> cpus;
    std::optional<std::uint64_t> memory;
    std::optional<std::uint64_t> disk;
    std::optional<std::uint64_t> disk_io;
    std::optional<std::uint64_t> tasks;  ///< The policy's processes, and init.
    std::optional<std::uint64_t> open_files;
    bool require_cgroups = false;
    std::string cgroup;
    bool move_to_leaf = false;
    std::string runtime_folder;  ///< The host's $XDG_RUNTIME_DIR.
    AGENTBOX_FIELDS(cpu_nanoseconds, cpus, memory, disk, disk_io, tasks, open_files, require_cgroups, cgroup,
                    move_to_leaf, runtime_folder)
};

/// For a cell with no namespaces, which sees the host's own paths.
struct ProcessPlan {
    std::vector<std::string> readable;
    std::vector<std::string> unreadable;  ///< Files inside those.
    std::string temporary_folder;
    AGENTBOX_FIELDS(readable, unreadable, temporary_folder)
};

/// What each cell's init applies.
struct CellPlan {
    LimitPlan limits;
    std::optional<ProcessPlan> process;
    std::string scratch_options;
    std::vector<std::string> carried;  ///< Parts of the root that lie under a writable place.
    bool proc = true;
    std::vector<Bind> proc_masks;
    bool only_runtime = false;
    std::vector<std::string> program_folders;  ///< Unreadable under `only_runtime`.

    // The spawner fills these in.
    std::string allowlist;  ///< The two seccomp filters, as BPF.
    std::string denylist;
    std::string loader;
    int landlock = 0;
    bool watchdog = false;  ///< There is no cgroup.

    AGENTBOX_FIELDS(limits, process, scratch_options, carried, proc, proc_masks, only_runtime,
                    program_folders, allowlist, denylist, loader, landlock, watchdog)
};

struct PythonPlan {
    std::vector<std::string> argv;
    std::vector<std::string> environment;
    std::string script;  ///< The template's own main.py.
    bool preloads = false;
    AGENTBOX_FIELDS(argv, environment, script, preloads)
};

struct Plan {
    std::vector<RootEntry> root;
    CellPlan cell;
    PythonPlan python;
    AGENTBOX_FIELDS(root, cell, python)
};

}  // namespace agentbox::protocol
