#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <algorithm>
#include <optional>
#include "base/protocol/attempt.hpp"
#include "base/protocol/channel.hpp"
#include "base/protocol/failure.hpp"

// Between the host and a cell's init:
//
//   host:  Build (InputFile Input*)? ConnectProxy? PutSecret* (PutFile FileData*)* Start
//          (Input | InputEnd | Reply | Signal | WindowSize)* Stop?
//
//   init:  Ready (Output | Report | InputTaken | Attempt)* Exit (GotFile FileData* | Omitted)* Done
//
// A session is such a call, which lasts until its InputEnd. Each OpenStep in it brings a socket on which one
// step is held in the same way, without the Build and the Ready.
namespace agentbox::protocol {

/// Input that the host may send ahead of InputTaken. It keeps a Stop from queueing behind input.
inline constexpr std::size_t input_window = 8 * chunk_size;

/// The names of the files that come back, together.
inline constexpr std::size_t most_name_bytes = std::size_t{32} * 1024 * 1024;

inline constexpr std::uint64_t unlimited = ~std::uint64_t{0};

/// Of a stream that was cut, the very end is kept too.
inline void add_to_tail(std::string& tail, std::string_view bytes) {
    constexpr std::size_t longest = 4096;
    tail += bytes.substr(bytes.size() - std::min(bytes.size(), longest));
    tail.erase(0, tail.size() - std::min(tail.size(), longest));
}

/// Sent by the spawner, so that a template never sees it. It carries the task file of each v1 cgroup,
/// then, for a container, a tree of mounts for each input and each layer.
struct Build {
    std::uint32_t cgroups = 0;
    std::vector<std::string> inputs;
    bool runs_compiled_code = false;
    bool needs_proc = false;
    std::string folder{};  ///< For a cell with no mounts of its own.
    bool is_session = false;
    std::uint32_t layers = 0;  ///< Under an overlaid workspace, the top one first.
    bool has_report = false;   ///< Then the file of a GuestReport comes last.
    AGENTBOX_FIELDS(cgroups, inputs, runs_compiled_code, needs_proc, folder, is_session, layers, has_report)
};

/// What has a name in a tree. A link's content is its target.
struct Node {
    enum class Kind : std::uint8_t {
        file,
        link,
        folder,
        fresh_folder,  ///< In an overlay: it has replaced the host's, with all that was in it.
        gone,
    };
    Kind kind = Kind::file;
    std::uint16_t mode = 0644;
    std::optional<std::int64_t> modified{};  ///< In nanoseconds.
    AGENTBOX_FIELDS(kind, mode, modified)
};

struct PutFile {
    std::string path;
    Node node{};
    AGENTBOX_FIELDS(path, node)
};

/// It carries the socket on which init meets its gate.
struct ConnectProxy {
    AGENTBOX_FIELDS()
};

struct PutSecret {
    std::string name;
    std::string bytes;
    std::optional<std::int64_t> expiry;  ///< In nanoseconds of the monotonic clock.
    AGENTBOX_FIELDS(name, bytes, expiry)
};

struct WindowSize {
    std::uint16_t rows = 0;
    std::uint16_t columns = 0;
    AGENTBOX_FIELDS(rows, columns)
};

enum class Action : std::uint8_t {
    program,
    session,  ///< The rest of the Start is for its interpreter.
    python,   ///< This and the rest are steps of a session.
    nothing,
    read_file,
    write_file,
    list_folder,
    remove,
    remove_tree,
    finish_restore,
};

/// What comes back of the folder `collect`.
enum class CollectMode : std::uint8_t {
    files,
    everything,      ///< Nodes of every kind. Of an overlay, only those that the cell has touched.
    changed,         ///< The files that have changed or gone since the last step.
    mark_unchanged,  ///< Nothing, and what has changed is not reported by a later step either.
    nothing,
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
    std::uint64_t most_stdout = unlimited;  ///< Init drops the rest, but for its tail.
    std::uint64_t most_stderr = unlimited;
    std::string collect;  ///< The folder whose files come back.
    std::string skip;     ///< A name in it that does not.
    std::uint64_t most_file_bytes = unlimited;
    bool argv_is_from_recipe = false;  ///< So it may name the writable places.
    Action action = Action::program;
    CollectMode collect_mode = CollectMode::files;
    std::optional<WindowSize> terminal{};
    std::vector<std::string> transient{};  ///< Paths that are removed after a step.
    std::string kernel{};                  ///< The source of a session's interpreter.
    AGENTBOX_FIELDS(argv, environment, cwd, only_this_program, most_stdout, most_stderr, collect, skip,
                    most_file_bytes, argv_is_from_recipe, action, collect_mode, terminal, transient, kernel)
};

struct OpenStep {
    AGENTBOX_FIELDS()
};

/// It carries a socket, which init joins to this port of the cell's loopback.
struct OpenTunnel {
    std::uint16_t port = 0;
    AGENTBOX_FIELDS(port)
};

struct Signal {
    int number = 0;
    AGENTBOX_FIELDS(number)
};

/// A step's side stream, to the interpreter and from it. languages/python/kernel.py has its format.
struct Reply {
    std::string_view bytes;
    AGENTBOX_FIELDS(bytes)
};

struct Report {
    std::string_view bytes;
    AGENTBOX_FIELDS(bytes)
};

struct Input {
    std::string_view bytes;
    AGENTBOX_FIELDS(bytes)
};

/// It comes before the Start, with a sealed file of the whole input, which becomes the program's stdin.
struct InputFile {
    bool is_attached =
        true;  ///< No descriptor reaches a microVM. There Input follows, and init makes the file.
    AGENTBOX_FIELDS(is_attached)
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

/// No process of the cell but init is left, unless it ends a step.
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
    bool state_lost = false;
    AGENTBOX_FIELDS(ending, value, wall_nanoseconds, cpu_nanoseconds, peak_memory, state_lost)
};

struct GotFile {
    std::string name;
    std::uint64_t size = 0;
    Node node{};
    AGENTBOX_FIELDS(name, size, node)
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

using ToCell = std::variant<Build, PutFile, FileData, Start, Input, InputEnd, Stop, OpenStep, OpenTunnel,
                            Signal, WindowSize, Reply, ConnectProxy, PutSecret, InputFile>;
using FromCell =
    std::variant<Ready, Failure, Output, InputTaken, Attempt, Exit, GotFile, FileData, Omitted, Done, Report>;

using ChannelToCell = Channel<ToCell, FromCell>;
using ChannelFromCell = Channel<FromCell, ToCell>;

// messages.cpp compiles these once, for all their users.
extern template void encode(const ToCell&, std::string&);
extern template ToCell decode(std::string_view);
extern template void encode(const FromCell&, std::string&);
extern template FromCell decode(std::string_view);

}  // namespace agentbox::protocol
