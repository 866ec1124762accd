#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "protocol/attempt.hpp"
#include "protocol/channel.hpp"
#include "protocol/failure.hpp"

// Between the host and a cell's init:
//
//   host:  Build (PutFile FileData*)* Start (Input* InputEnd?) Stop?
//   init:  Ready (Output | InputTaken | Attempt)* Exit (GotFile FileData* | Omitted)* Done
namespace agentbox::protocol {

/// Input that the host may send ahead of InputTaken. It keeps a Stop from queueing behind input.
inline constexpr std::size_t input_window = 8 * chunk_size;

/// The names of the files that come back, together.
inline constexpr std::size_t most_name_bytes = std::size_t{32} * 1024 * 1024;

inline constexpr std::uint64_t unlimited = ~std::uint64_t{0};

/// Sent by the spawner, so that a template never sees it. It carries the task file of each v1 cgroup,
/// then, for a container, a tree of mounts for each input.
struct Build {
    std::uint32_t cgroups = 0;
    std::vector<std::string> inputs;
    bool runs_compiled_code = false;
    bool needs_proc = false;
    std::string folder{};  ///< For a cell with no mounts of its own.
    AGENTBOX_FIELDS(cgroups, inputs, runs_compiled_code, needs_proc, folder)
};

struct PutFile {
    std::string path;
    bool executable = false;
    AGENTBOX_FIELDS(path, executable)
};

struct FileData {
    std::string_view bytes;
    AGENTBOX_FIELDS(bytes)
};

struct Start {
    std::vector<std::string> argv;
    std::vector<std::string> environment;
    std::string cwd;
    bool only_this_program = false;
    std::uint64_t most_stdout = unlimited;  ///< Init drops the rest.
    std::uint64_t most_stderr = unlimited;
    std::string collect;  ///< The folder whose files come back.
    std::string skip;     ///< A name in it that does not.
    std::uint64_t most_file_bytes = unlimited;
    bool argv_is_from_recipe = false;  ///< So it may name the writable places.
    AGENTBOX_FIELDS(argv, environment, cwd, only_this_program, most_stdout, most_stderr, collect, skip,
                    most_file_bytes, argv_is_from_recipe)
};

struct Input {
    std::string_view bytes;
    AGENTBOX_FIELDS(bytes)
};

struct InputEnd {
    AGENTBOX_FIELDS()
};

struct Stop {
    AGENTBOX_FIELDS()
};

struct Ready {
    AGENTBOX_FIELDS()
};

struct Output {
    bool is_stderr = false;
    std::string_view bytes;
    AGENTBOX_FIELDS(is_stderr, bytes)
};

struct InputTaken {
    std::uint32_t bytes = 0;
    AGENTBOX_FIELDS(bytes)
};

/// No process of the cell but init is left.
struct Exit {
    enum class Ending : std::uint8_t {
        exited,       ///< `value` is the exit code.
        signaled,     ///< `value` is the signal.
        not_started,  ///< `value` is errno.
        bad_cwd,      ///< `value` is errno.
        stopped,      ///< By the host's Stop.
        violation,    ///< By observe.stop_on.
        over_memory,  ///< This and the rest are the watchdog's.
        over_cpu,
        over_disk,
        over_processes,
    };
    Ending ending{};
    std::uint8_t value = 0;
    std::uint64_t wall_nanoseconds = 0;
    std::uint64_t cpu_nanoseconds = 0;  ///< These two count only where a cgroup cannot tell.
    std::uint64_t peak_memory = 0;
    AGENTBOX_FIELDS(ending, value, wall_nanoseconds, cpu_nanoseconds, peak_memory)
};

struct GotFile {
    std::string name;
    std::uint64_t size = 0;
    AGENTBOX_FIELDS(name, size)
};

struct Omitted {
    enum class Reason : std::uint8_t { link, special, too_large, too_deep, too_many, bad_name, unreadable };
    std::string name;
    Reason reason{};
    AGENTBOX_FIELDS(name, reason)
};

struct Done {
    AGENTBOX_FIELDS()
};

using ToCell = std::variant<Build, PutFile, FileData, Start, Input, InputEnd, Stop>;
using FromCell =
    std::variant<Ready, Failure, Output, InputTaken, Attempt, Exit, GotFile, FileData, Omitted, Done>;

using ChannelToCell = Channel<ToCell, FromCell>;
using ChannelFromCell = Channel<FromCell, ToCell>;

}  // namespace agentbox::protocol
