#pragma once

#include <sys/types.h>

#include <array>
#include <optional>

#include "cell/confine.hpp"
#include "cell/worker.hpp"
#include "protocol/cell_messages.hpp"
#include "sys/borrower.hpp"
#include "sys/fd.hpp"
#include "sys/poll_set.hpp"

namespace agentbox::cell {

/// Init's hold on the worker and on all that it starts.
class Program {
public:
    /// The worker is made and confined now. The plan and the view must outlive this.
    Program(const protocol::CellPlan& plan, const View& view, Retained& retained,
            const WorkerMain& worker_main);

    void start(const protocol::Start& start);

    /// Sends the rest of a long start, which a worker that is waiting for init's answer cannot take.
    void watch(sys::PollSet& events);

    /// Readable when a process may have ended.
    [[nodiscard]] int child_events() const { return child_events_.get(); }

    /// Reaps what has ended, orphans too. Returns the program's wait status once it has one.
    std::optional<int> reap();

    /// As kill_all, but does not wait for a worker that has announced its exit and never had a child or
    /// thread.
    void end() const;

    /// Kills every process but init, and waits until all are gone.
    static void kill_all();

    /// Why the worker never became the program, if so. Ask once it has ended.
    std::optional<protocol::FromCell> failure_to_start();

    // Init's ends of the standard streams. They do not block.
    sys::Fd input;
    std::array<sys::Fd, 2> outputs;

    sys::Fd listener;  ///< Of the worker's own filter, if it has one.

private:
    void fork_worker(const WorkerMain& worker_main);
    void lend_memory_to_worker();
    [[noreturn]] void become_worker(const WorkerMain& worker_main);
    void restore_oom_score();
    void take_listener();
    [[nodiscard]] bool is_alone() const;

    const protocol::CellPlan& plan_;
    const View& view_;
    sys::Fd oom_score_;
    std::string own_oom_score_;
    std::array<sys::Fd, 3> worker_streams_;
    sys::Fd worker_control_;

    pid_t pid_ = 0;
    bool announced_ = false;
    sys::Fd child_events_;
    sys::Fd load_average_;
    protocol::ChannelToCell worker_{sys::Fd{}, protocol::Peer::trusted};
    const protocol::Start* start_ = nullptr;
    std::optional<sys::Borrower> borrower_;
};

}  // namespace agentbox::cell
