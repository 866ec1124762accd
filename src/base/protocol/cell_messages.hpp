#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <algorithm>
#include <optional>
#include "base/protocol/account.hpp"
#include "base/protocol/attempt.hpp"
#include "base/protocol/channel.hpp"
#include "base/protocol/failure.hpp"
#include "base/protocol/plan.hpp"

// clang-format off
// The messages between the host and a cell's init, in order. cell::Supervisor is init's side.
// `?` is optional, `*` repeats, and `|` is a choice.
//
// A call, on the cell's socket. The spawner sends Build, and the host sends the rest once it has Ready.
//
//   to init:    Build  input  egress  files  Start  controls
//   from init:  Ready  events  Exit  results  Done
//
// A spare may get its ConnectProxy long before the rest. One with late folders then gets a second Build, which
// has only those, and answers it with a second Ready.
//
// A session, on the cell's socket. InputEnd closes it, and then there are no results.
//
//   to init:    Build  egress  files  Start  (OpenStep | OpenTunnel)*  InputEnd?  Stop?
//   from init:  Ready  Attempt*  Exit  results  Done
//
// A step of a session, on the socket that its OpenStep carried.
//
//   to init:    input  JoinNetwork?  files  Start  controls
//   from init:  events  Exit  results  Done
//
// Their parts:
//
//   input    = (InputFile Input*)?
//   egress   = ConnectProxy?  PutSecret*  ConnectWriter?
//   files    = RunAs?  (PutFile FileData*)*
//   controls = (Input | InputEnd | Reply | Signal | WindowSize | Stop)*
//   events   = (Output | Report | InputTaken | Attempt)*
//   results  = (GotFile FileData* | Omitted)*
//
// Init may send Failure in place of any message, and sends nothing after it.
// An Omitted that follows a GotFile of the same name withdraws that file.
// Only a Python step has Reply and Report.
//
// While programs run, and before each Done, init sends what has changed in the folders of `write`. See
// write_messages.hpp.
// clang-format on
namespace agentbox::protocol {

/// How much input the host may send ahead of InputTaken. This keeps a Stop from queueing behind input.
inline constexpr std::size_t input_window = 8 * chunk_size;

/// The limit on the total length of the returned files' names.
inline constexpr std::size_t most_name_bytes = std::size_t{32} * 1024 * 1024;

inline constexpr std::uint64_t unlimited = ~std::uint64_t{0};

/// Keeps the last bytes of a stream that was truncated.
inline void add_to_tail(std::string& tail, std::string_view bytes) {
    constexpr std::size_t longest = 4096;
    tail += bytes.substr(bytes.size() - std::min(bytes.size(), longest));
    tail.erase(0, tail.size() - std::min(tail.size(), longest));
}

/// A folder of the host that gets what the cell writes in it.
struct WriteFolder {
    std::string at;
    std::uint32_t layers = 0;
    AGENTBOX_FIELDS(at, layers)
};

/// Sent by the spawner straight to init, so that a template never sees it. It carries the task file of each
/// v1 cgroup. Then, for a container, it carries a tree of mounts for each input, each layer of the workspace
/// and of `writes`, and the image, storage and store folder if there are any.
struct Build {
    std::uint32_t cgroups = 0;
    std::vector<std::string> inputs;
    bool runs_compiled_code = false;
    bool needs_proc = false;
    std::string folder{};  ///< For a cell with no mounts of its own.
    bool is_session = false;
    std::uint32_t layers = 0;  ///< The lower layers of an overlaid workspace, the top one first.
    bool has_report = false;   ///< If set, the last descriptor is the file of a GuestReport.
    std::string workspace = layout::workspace;
    std::vector<WriteFolder> writes{};
    bool has_image = false;
    bool has_storage = false;
    std::string store_folder{};  ///< Its place.
    LateFolders late_folders = LateFolders::none;
    std::optional<PythonPlan> python{};  ///< An interpreter to start before reporting Ready.
    AGENTBOX_FIELDS(cgroups, inputs, runs_compiled_code, needs_proc, folder, is_session, layers, has_report,
                    workspace, writes, has_image, has_storage, store_folder, late_folders, python)
};

/// The kind and metadata of a file, link or folder. A link's content is its target.
struct Node {
    enum class Kind : std::uint8_t {
        file,
        link,
        folder,
        fresh_folder,  ///< It has replaced a file, or in a whole upper layer, the host's folder.
        gone,
    };
    Kind kind = Kind::file;
    std::uint16_t mode = 0644;
    std::optional<std::int64_t> modified{};  ///< In nanoseconds. For a removal in `write`, its earliest time.
    /// In an overlay: a rollback has put the host's version back, and no program has changed it since.
    bool is_copy_of_host = false;
    AGENTBOX_FIELDS(kind, mode, modified, is_copy_of_host)
};

struct PutFile {
    std::string path;
    Node node{};
    AGENTBOX_FIELDS(path, node)
};

/// Carries the socket on which init talks to the cell's proxy.
struct ConnectProxy {
    AGENTBOX_FIELDS()
};

/// Carries the two sockets of write_messages.hpp.
struct ConnectWriter {
    AGENTBOX_FIELDS()
};

/// For a step of a session. It carries a socket to agentbox-link.
struct JoinNetwork {
    std::string hosts;  ///< Lines for /etc/hosts.
    std::uint32_t cells = 0;
    std::vector<std::string> names;  ///< In lower case.
    AGENTBOX_FIELDS(hosts, cells, names)
};

/// Names the user who owns the files that follow, and runs the program.
struct RunAs {
    std::string user;
    AGENTBOX_FIELDS(user)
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
    session,  ///< The rest of the Start says how to run the session's interpreter.
    shell,    ///< This and those below are steps of a session.
    python,
    nothing,
    checkpoint,  ///< The arguments of these three are the names of checkpoints.
    rollback,
    drop_checkpoints,
    read_shell,  ///< Prints the shell's state, which write_shell takes as its `source`.
    write_shell,
    read_file,
    pack_tree,     ///< These two print a tree, as in tree_messages.hpp.
    pack_changes,  ///< The cell's changes to its image.
    write_file,
    list_folder,
    remove,
    remove_tree,
    finish_restore,
    unpack_tree,  ///< These two read what those printed.
    unpack_changes,
};

/// As a second argument of pack_changes, this first kills the cell's programs, as the end of a build's step
/// must.
inline constexpr const char* after_killing_all = "kill";

inline bool is_tree_operation(Action action) {
    return action == Action::pack_tree || action == Action::pack_changes || action >= Action::unpack_tree;
}

/// What comes back of the folder `collect`.
enum class CollectMode : std::uint8_t {
    files,
    everything,      ///< Nodes of every kind. Of an overlay, only those that the cell has touched.
    changed,         ///< The files that have changed or gone since the last step.
    mark_unchanged,  ///< Nothing, and no later step reports what has changed so far.
    nothing,
};

struct FileData {
    std::string_view bytes;
    AGENTBOX_FIELDS(bytes)
};

/// What applies to one command of a session's shell, and not to the shell itself.
struct ShellScope {
    std::vector<std::string> environment;
    bool has_cwd = false;  ///< If not, the command runs wherever the shell is.
    AGENTBOX_FIELDS(environment, has_cwd)
};

struct Start {
    std::vector<std::string> argv;
    std::vector<std::string> environment;
    std::string cwd;
    bool only_this_program = false;
    std::uint64_t most_stdout = unlimited;  ///< Init drops any more output, except for its tail.
    std::uint64_t most_stderr = unlimited;
    std::string collect;  ///< The folder whose files come back.
    std::string skip;     ///< A name in that folder that does not: the call's source.
    std::uint64_t most_file_bytes = unlimited;
    bool argv_has_places = false;  ///< If so, paths in argv are moved to the private folder.
    Action action = Action::program;
    CollectMode collect_mode = CollectMode::files;
    std::optional<WindowSize> terminal{};
    std::vector<std::string> transient{};  ///< Paths that are removed after a step.
    /// A session's interpreter, a command for its shell, or the code with which the interpreter copies
    /// itself.
    std::string source{};
    std::optional<Account> account{};  ///< Init fills this in for its worker, in a cell that has users.
    ShellScope shell{};
    // Init fills these in too, for a spare that was given folders.
    bool has_late_folders = false;
    std::string late_overlay{};  ///< Its place.
    AGENTBOX_FIELDS(argv, environment, cwd, only_this_program, most_stdout, most_stderr, collect, skip,
                    most_file_bytes, argv_has_places, action, collect_mode, terminal, transient, source,
                    account, shell, has_late_folders, late_overlay)
};

/// Carries the step's socket.
struct OpenStep {
    AGENTBOX_FIELDS()
};

/// Carries a socket, which init connects to this port of the cell's loopback.
struct OpenTunnel {
    std::uint16_t port = 0;
    AGENTBOX_FIELDS(port)
};

struct Signal {
    int number = 0;
    AGENTBOX_FIELDS(number)
};

/// Reply goes to a session's interpreter, and Report comes from it. kernel.py defines their format.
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

/// Carries a sealed file of the whole input, which becomes the program's stdin.
struct InputFile {
    /// False for a microVM, which no descriptor can reach. Then Input messages follow, and init makes the
    /// file.
    bool is_attached = true;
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

/// How the program ended. Except after a step, all of the cell's other processes have been killed.
struct Exit {
    enum class Ending : std::uint8_t {
        exited,       ///< `value` is the exit code.
        signaled,     ///< `value` is the signal.
        not_started,  ///< `value` is errno.
        bad_cwd,      ///< `value` is errno.
        stopped,      ///< By the host's Stop.
        violation,    ///< By observe.stop_on.
        over_memory,  ///< This and those below come from the watchdog.
        over_cpu,
        over_disk,
        over_processes,
    };
    Ending ending{};
    std::uint8_t value = 0;
    std::uint64_t wall_nanoseconds = 0;
    std::uint64_t cpu_nanoseconds = 0;  ///< The host uses these two only where it has no cgroup.
    std::uint64_t peak_memory = 0;
    bool state_lost = false;
    bool lost_a_process = false;  ///< During this step, the watchdog killed some process for want of memory.
    AGENTBOX_FIELDS(ending, value, wall_nanoseconds, cpu_nanoseconds, peak_memory, state_lost, lost_a_process)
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

using ToCell =
    std::variant<Build, PutFile, FileData, Start, Input, InputEnd, Stop, OpenStep, OpenTunnel, Signal,
                 WindowSize, Reply, ConnectProxy, PutSecret, InputFile, RunAs, ConnectWriter, JoinNetwork>;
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
