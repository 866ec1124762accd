#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/plan.hpp"
#include "base/sys/immovable.hpp"
#include "base/sys/poll_set.hpp"
#include "cell/init/cell_context.hpp"
#include "cell/observe/inspect.hpp"
#include "cell/observe/name_server.hpp"
#include "cell/observe/notification.hpp"
#include "model/violations/rules.hpp"

namespace agentbox::cell {

/// Keeps threads' stacks at their usual size, although the main stack may grow within `limits.memory`.
///
/// glibc reads the limit on the stack as a program starts, and reserves that much for each thread. A program
/// that limits its own address space could then start none. So that first reading gives the usual limit.
class ThreadStacks {
public:
    ThreadStacks(const protocol::CellPlan& plan, int proc) : plan_{plan}, proc_{proc} {}

    /// Answers a prlimit64 that only reads the caller's limit on the stack.
    void answer(const Notification& notification);

private:
    bool is_first_reading(pid_t thread);

    const protocol::CellPlan& plan_;
    int proc_;

    /// The stack addresses of the programs seen so far. An address is new at each exec, and the same in a
    /// fork.
    std::set<std::uint64_t> started_;
};

/// Answers the calls that the program's filter hands to init, and tells the host of each violation.
class Observer {
public:
    /// The references must outlive this.
    Observer(const CellContext& cell, protocol::ChannelFromCell& host, sys::Fd listener, sys::Fd name_server);
    ~Observer() = default;
    AGENTBOX_IMMOVABLE(Observer);

    void watch(sys::PollSet& events);

    /// The program has done what observe.stop_on names, and is left waiting for an answer.
    [[nodiscard]] bool must_stop() const { return must_stop_; }

    /// Reports that a limit was hit, once however often it is called.
    void note_limit(violations::Rule limit);

    /// Sends the last violations and the repeat counts. Call it once the program is gone, or its step is
    /// over.
    void finish();

    // For a session, whose steps share one name server.

    /// Says that its program is the interpreter, which keeps its open files from one step to the next.
    void follow_interpreter() { follows_interpreter_ = true; }

    /// Call as a step ends. One that uses up the interpreter's descriptors is told then, and not the later
    /// step that closes them.
    void check_open_files();

    /// Starts a new tally, and reports on another socket.
    void report_to(protocol::ChannelFromCell& host);

    /// Returns whether to answer the look-up.
    bool note_lookup(const std::string& name);

    [[nodiscard]] sys::Clock::time_point last_sent() const { return last_sent_; }

    /// Whether any process that it observes is left. It is always false if the plan has no listener.
    [[nodiscard]] bool is_listening() const { return static_cast<bool>(listener_); }

private:
    void receive_call(int events);
    void answer(const protocol::NotifiedCall& call, const Notification& notification);
    bool inspect(const protocol::NotifiedCall& call, const Notification& notification);
    void answer_socket(const protocol::NotifiedCall& call, const Notification& notification);
    void answer_debugger(const protocol::NotifiedCall& call, const Notification& notification);
    [[nodiscard]] bool links_hosts_git_object(const std::string& name,
                                              const Notification& notification) const;
    void prepare_rename(const std::string& name, const Notification& notification) const;
    void free_port_for_bind(const Notification& notification) const;
    bool try_answering_connect(const Notification& notification) const;
    void forbid(const protocol::NotifiedCall& call, const Notification& notification);
    void refuse(const Notification& notification, int error, violations::Attempt attempt);
    void note(violations::Attempt attempt);
    void answer_allocation(const protocol::NotifiedCall& call, const Notification& notification);
    DiskSpace::Reading check_disk();

    const CellContext& cell_;
    const protocol::CellPlan& plan_;
    protocol::ChannelFromCell* host_;
    Inspector inspector_;
    ThreadStacks thread_stacks_{plan_, cell_.handles.proc.get()};
    sys::Fd listener_;
    NameServer name_server_;
    violations::AttemptCounter attempts_;
    bool must_stop_ = false;
    sys::Clock::time_point last_sent_;
    bool has_written_ = false;  ///< Since the tally began. If so, a full disk is taken to have refused it.
    bool follows_interpreter_ = false;
    bool has_kept_sentinel_ = false;  ///< The interpreter has had that descriptor since an earlier tally.
};

}  // namespace agentbox::cell
