#pragma once

#include <list>
#include <memory>
#include <set>

#include "cell/init/processes.hpp"
#include "cell/init/program.hpp"
#include "cell/observe/observer.hpp"
#include "cell/session/change_tracker.hpp"

namespace agentbox::cell::session {

/// A worker of a session, with all that it starts. It is observed until the last of them has gone.
struct ProcessTree {
    ProcessTree(const CellContext& cell, protocol::ChannelFromCell& host, StandardStreams streams,
                const WorkerMain& worker_main, StepTag tag);

    Program program;
    Observer observer;
    std::optional<int> status{};  ///< The worker's, once it has been reaped.
};

/// What the steps of a session share, and what outlasts them.
class SessionContext {
public:
    /// `start` is the session's own. `warm_python` is empty unless init is a fork of an interpreter.
    SessionContext(CellContext& cell, protocol::ChannelFromCell& host, const protocol::Start& start,
                   WorkerMain warm_python);

    void watch(sys::PollSet& events);

    std::shared_ptr<ProcessTree> start_tree(protocol::ChannelFromCell& step, const protocol::Start& start,
                                            StandardStreams streams, StepTag tag);

    /// Has the interpreter take up a step on these streams. It is started if need be.
    std::shared_ptr<ProcessTree> run_in_interpreter(protocol::ChannelFromCell& step, StandardStreams streams,
                                                    sys::Fd side, StepTag tag);

    /// Readable, with the step's exit code, when the interpreter has finished it.
    [[nodiscard]] int interpreter_events() const { return to_interpreter_.fd(); }

    /// Whether an interpreter has ended since this was last asked.
    bool take_lost_state();

    /// A family's later violations are the session's own.
    void reassign_to_session(ProcessTree& tree);

    void kill_everyone();
    void finish();
    [[nodiscard]] bool must_stop() const;

    const CellContext& cell;
    StepTagCounter tags;
    ChangeTracker changes;
    std::multiset<std::string> transient;  ///< Of the steps under way.
    std::list<sys::Fd>
        orphaned_outputs;  ///< Outputs of finished steps, so that writing to one does not fail.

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
