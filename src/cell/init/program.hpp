#pragma once

#include <sys/types.h>

#include <optional>

#include "base/sys/vfork_child.hpp"
#include "cell/init/cell_context.hpp"
#include "cell/init/streams.hpp"
#include "cell/init/worker.hpp"

namespace agentbox::cell {

/// A worker inherits this score, so that the kernel kills it before init when memory runs out.
inline constexpr int highest_oom_score = 1000;

/// Init's handle on one worker: the process that becomes a program.
class Program {
public:
    /// Makes and confines the worker. In a session it has a tag. `cell` must outlive this.
    Program(const CellContext& cell, StandardStreams streams, const WorkerMain& worker_main,
            std::optional<StepTag> tag = std::nullopt);

    [[nodiscard]] pid_t pid() const { return pid_; }
    [[nodiscard]] int socket() const { return worker_.fd(); }

    /// Makes a file the program's stdin, in place of the pipe. Call it before `start`.
    void replace_input(sys::Fd file);

    void start(const protocol::Start& start);

    /// Kills and reaps a worker that has not been started.
    void discard();

    /// Sends the rest of a long Start. A blocking send could deadlock with a worker that is waiting for init.
    void watch(sys::PollSet& events);

    /// Why the program did not start, if it did not. Ask once the worker has ended.
    std::optional<protocol::FromCell> failure_to_start();

    sys::Fd listener;  ///< The seccomp listener of the worker's filter, if it has one.

private:
    void fork_worker(const WorkerMain& worker_main);
    void vfork_worker();
    [[noreturn]] void become_worker(const WorkerMain& worker_main, Worker::Memory memory);
    void restore_oom_score() const;
    void take_listener();

    const CellContext& cell_;
    std::optional<StepTag> tag_;
    std::string own_oom_score_;
    StandardStreams worker_streams_;
    sys::Fd worker_control_;

    pid_t pid_ = 0;
    protocol::ChannelToCell worker_{sys::Fd{}, protocol::Peer::trusted};
    const protocol::Start* start_ = nullptr;
    bool has_input_file_ = false;
    std::optional<sys::VforkChild> vfork_child_;
};

/// Returns a signalfd that is readable when a child may have ended, or has announced its exit.
sys::Fd watch_children();

/// Converts a status from waitpid.
protocol::Exit exit_of(int status);

/// Kills every process but init, and waits until all are gone.
void kill_all();

}  // namespace agentbox::cell
