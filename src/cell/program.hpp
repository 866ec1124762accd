#pragma once

#include <sys/types.h>

#include <array>
#include <optional>

#include "cell/worker.hpp"
#include "protocol/cell_messages.hpp"
#include "sys/fd.hpp"

namespace agentbox::cell {

/// Init's hold on the worker and on all that it starts.
class Program {
public:
    /// Forks the worker.
    Program(const protocol::CellPlan& plan, const View& view, sys::Fd oom_score,
            const WorkerMain& worker_main);

    void start(const protocol::Start& start);

    /// Readable when a process may have ended.
    [[nodiscard]] int child_events() const { return child_events_.get(); }

    /// Reaps what has ended, orphans too. Returns the program's wait status once it has one.
    std::optional<int> reap();

    /// Kills every process but init, and waits until all are gone.
    static void kill_all();

    /// Why the worker never became the program, if so. Ask once it has ended.
    std::optional<protocol::FromCell> failure_to_start();

    // Init's ends of the standard streams. They do not block.
    sys::Fd input;
    std::array<sys::Fd, 2> outputs;

    sys::Fd listener;  ///< Of the worker's own filter, if it has one.

private:
    pid_t pid_ = 0;
    sys::Fd child_events_;
    std::optional<protocol::ChannelToCell> worker_;
};

}  // namespace agentbox::cell
