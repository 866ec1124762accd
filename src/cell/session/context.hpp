#pragma once

#include <list>
#include <memory>
#include <set>

#include "cell/files/workspace_changes.hpp"
#include "cell/init/processes.hpp"
#include "cell/init/program.hpp"
#include "cell/observe/observer.hpp"

namespace agentbox::cell::session {

/// A process that init will reap.
struct ChildProcess {
    pid_t pid = 0;
    std::optional<int> status{};  ///< Set once it has been reaped.

    /// Its pid, or 0 once that may be another's.
    [[nodiscard]] pid_t live_pid() const { return status ? 0 : pid; }
};

/// A worker of a session, with all its descendants. It is observed until the last of them has gone.
struct ProcessTree {
    ProcessTree(const CellContext& cell, protocol::ChannelFromCell& host, StandardStreams streams,
                const WorkerMain& worker_main, StepTag tag);

    /// Puts the reason in `exit` if the worker has ended without starting its program.
    void note_failure_to_start(protocol::Exit& exit);

    Program program;
    Observer observer;
    std::shared_ptr<ChildProcess> worker;
};

/// The processes of a session, and what else outlives its steps.
class SessionContext {
public:
    /// `start` is the session's own, and must outlive this. `warm_python` is as for `serve`.
    SessionContext(CellContext& cell, protocol::ChannelFromCell& host, const protocol::Start& start,
                   WorkerMain warm_python);

    void watch(sys::PollSet& events);

    std::shared_ptr<ProcessTree> start_tree(protocol::ChannelFromCell& step, protocol::Start program,
                                            StandardStreams streams, StepTag tag);

    /// For an orphan, whose parent is now init.
    std::shared_ptr<ChildProcess> follow(pid_t process);

    /// Reports a tree's later violations on a step's socket.
    static void assign_to_step(ProcessTree& tree, protocol::ChannelFromCell& step);
    /// Reports them on the session's socket, since the step has ended.
    void reassign_to_session(ProcessTree& tree);

    [[nodiscard]] int proc() const { return cell.handles.proc.get(); }
    [[nodiscard]] std::vector<pid_t> tagged(StepTag tag, pid_t spared = 0) const {
        return find_tagged(cell.plan, proc(), tag, spared);
    }

    void reap(int flags);
    void kill_everyone();
    void finish();
    [[nodiscard]] bool must_stop() const;

    const CellContext& cell;
    const protocol::Start& start;
    StepTagCounter tags;
    WorkspaceChanges changes{cell};
    std::multiset<std::string> transient;  ///< The running steps' temporary paths, which no listing shows.
    /// Outputs of finished steps. They are read and discarded, so that writing to one does not fail.
    std::list<sys::Fd> orphaned_outputs;
    std::uint64_t memory_kills = 0;  ///< How often the watchdog has killed only some of the processes.

private:
    void drop_finished();
    WorkerMain prepare_interpreter(protocol::Start& program) const;
    bool note_lookup(const std::string& name);

    protocol::ChannelFromCell& host_;
    WorkerMain warm_python_;
    sys::Fd child_events_ = watch_children();
    NameServer name_server_;
    std::list<std::shared_ptr<ProcessTree>> trees_;
    std::map<pid_t, std::shared_ptr<ChildProcess>> children_;
};

}  // namespace agentbox::cell::session
