#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <variant>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/proxy_messages.hpp"
#include "base/sys/immovable.hpp"
#include "features/overlay/baseline.hpp"
#include "host/planning/program.hpp"
#include "host/scheduler/backend.hpp"

namespace agentbox::host {

class Planner;
class PortForwarder;

// What a step of a session can be asked to do.

/// Runs the job's source or command.
struct RunCode {
    bool in_background = false;
};

/// Runs the job's source in the session's shell.
struct RunInShell {};

/// Has init make, restore or drop the checkpoints that are the job's arguments, or read or write the shell's
/// state.
struct StateOperation {
    protocol::Action action{};
    std::string shell_state{};
};

/// Has the interpreter print its variables for a branch, or read a trunk's from its input. In a branch that
/// copied itself, it only asks which were lost.
struct CopyVariables {
    bool is_from_trunk = false;
};

/// Works on the path that is the job's one argument.
struct FileOperation {
    protocol::Action action{};
    ByteSize most_output;
    bool is_for_a_branch = false;  ///< As for CollectFiles.
};

/// Ends as soon as the session is open. Used to wait for that, or to add an audit record.
struct DoNothing {};

/// Puts files in the cell. They are not reported later as the code's own changes.
struct PutFiles {
    Nodes nodes;
};

/// Fetches all that is in one of the writable places, or has been written to an overlay.
struct CollectFiles {
    std::string place;
    std::shared_ptr<overlay::Tree> into;
    bool is_for_a_branch = false;  ///< Then the files go only to another cell, and are not masked.
};

struct TightenNetwork {
    protocol::Rules rules;
};

struct LinkNetwork {
    protocol::JoinNetwork network;
    std::shared_ptr<sys::Fd> linker;
};

using StepRequest = std::variant<RunCode, RunInShell, StateOperation, CopyVariables, FileOperation, DoNothing,
                                 PutFiles, CollectFiles, TightenNetwork, LinkNetwork>;

/// The operation's name in the audit log.
const char* name_of(protocol::Action operation);

/// A backend's side of one session, which its own call and its steps share. Any thread may use it.
class SessionState {
public:
    SessionState() = default;
    virtual ~SessionState() = default;
    AGENTBOX_IMMOVABLE(SessionState);

    /// Moves the files and expected output out of the job. Throws PolicyError or HostError.
    [[nodiscard]] virtual std::unique_ptr<Execution> prepare_step(Job& job, StepRequest request) = 0;
    /// Whether the job's code would run in the session's one Python interpreter.
    [[nodiscard]] virtual bool runs_in_interpreter(const Job& job) const = 0;

    /// A new session with this one's policy and secrets. `job` is as for Backend::prepare_session.
    [[nodiscard]] virtual PreparedSession prepare_branch(Job& job) = 0;
    /// Whether a branch starts with this session's files and network rules. If not, steps must copy them.
    [[nodiscard]] virtual bool copies_itself_to_branches() const = 0;

    /// Null unless its cell is on this host.
    [[nodiscard]] virtual const Planner* planner() const { return nullptr; }

    /// Throws PolicyError if the level cannot forward ports.
    [[nodiscard]] virtual PortForwarder& ports() = 0;

    [[nodiscard]] bool is_closed() const;
    /// Throws a PolicyError that says why it closed.
    void throw_if_closed() const;

    /// True if the session is ending by itself, in which case its own call returns its files.
    [[nodiscard]] bool returns_files() const { return returns_files_; }

    // Steps in the interpreter run one at a time, and so do those in the shell.
    const std::shared_ptr<ConcurrencyLimit> interpreter = std::make_shared<ConcurrencyLimit>(1);
    const std::shared_ptr<ConcurrencyLimit> shell = std::make_shared<ConcurrencyLimit>(1);

    Places places;
    bool has_writes = false;  ///< It has folders of `write`.

    // For a session with an overlay. The backend sets them before the session is submitted.
    std::shared_ptr<overlay::Baseline> baseline;
    /// Filled in by the session's own call, if the session ends by itself.
    std::shared_ptr<overlay::Tree> final_tree;

protected:
    void expect_files() { returns_files_ = true; }
    /// `cause` is given if the backend knows more than `ending` says. The first cause to be given is kept.
    void mark_closed(const Ending& ending, std::string cause = {});

private:
    std::atomic<bool> returns_files_ = false;
    mutable std::mutex mutex_;
    std::string why_closed_;
};

}  // namespace agentbox::host
