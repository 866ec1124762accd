#pragma once

#include <list>
#include <memory>
#include <set>

#include "cell/files/change_tracker.hpp"
#include "cell/init/processes.hpp"
#include "cell/init/program.hpp"
#include "cell/observe/observer.hpp"

namespace agentbox::cell::session {

/// A worker of a session, with all its descendants. It is observed until the last of them has gone.
struct ProcessTree {
    ProcessTree(const CellContext& cell, protocol::ChannelFromCell& host, StandardStreams streams,
                const WorkerMain& worker_main, StepTag tag);

    Program program;
    Observer observer;
    std::optional<int> status{};  ///< The worker's, once it has been reaped.
};

/// The state that a session's steps share, and the processes that outlive them.
class SessionContext {
public:
    /// `start` is the session's own, and must outlive this. `warm_python` is as for `serve`.
    SessionContext(CellContext& cell, protocol::ChannelFromCell& host, const protocol::Start& start,
                   WorkerMain warm_python);

    void watch(sys::PollSet& events);

    std::shared_ptr<ProcessTree> start_tree(protocol::ChannelFromCell& step, const protocol::Start& start,
                                            StandardStreams streams, StepTag tag);

    /// Gives the interpreter a step's streams, starting it first if need be.
    std::shared_ptr<ProcessTree> run_in_interpreter(protocol::ChannelFromCell& step, StandardStreams streams,
                                                    sys::Fd side, StepTag tag);

    /// Readable, with the step's exit code, when the interpreter has finished it.
    [[nodiscard]] int interpreter_events() const { return to_interpreter_.fd(); }

    /// Whether an interpreter has ended since this was last asked.
    bool take_lost_state();

    /// Reports a tree's later violations on the session's socket, since its step has ended.
    void reassign_to_session(ProcessTree& tree);

    /// Whether there is no process but init, and an interpreter that waits for its next step.
    [[nodiscard]] bool is_idle() const;

    void kill_everyone();
    void finish();
    [[nodiscard]] bool must_stop() const;

    const CellContext& cell;
    StepTagCounter tags;
    ChangeTracker changes;
    std::multiset<std::string> transient;  ///< The running steps' temporary paths, which no listing shows.
    /// Outputs of finished steps. They are read and discarded, so that writing to one does not fail.
    std::list<sys::Fd> orphaned_outputs;

private:
    void reap(int flags);
    void drop_finished();
    bool note_lookup(const std::string& name);

    protocol::ChannelFromCell& host_;
    const protocol::Start& start_;
    WorkerMain warm_python_;
    sys::Fd child_events_ = watch_children();
    NameServer name_server_;
    std::list<std::shared_ptr<ProcessTree>> trees_;
    std::shared_ptr<ProcessTree> interpreter_;
    protocol::Channel<protocol::Ready, protocol::Ready> to_interpreter_{sys::Fd{}, protocol::Peer::hostile};
    bool lost_state_ = false;
};

}  // namespace agentbox::cell::session
