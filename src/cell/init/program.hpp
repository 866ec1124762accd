#pragma once

#include <sys/types.h>

#include <optional>

#include "base/sys/vfork_child.hpp"
#include "cell/init/cell_context.hpp"
#include "cell/init/streams.hpp"
#include "cell/init/worker.hpp"

namespace agentbox::cell {

/// Init's hold on one worker.
class Program {
public:
    /// The worker is made and confined now. In a session it has a mark. The setting must outlive this.
    Program(const CellContext& cell, StandardStreams streams, const WorkerMain& worker_main,
            std::optional<StepTag> tag = std::nullopt);

    [[nodiscard]] pid_t pid() const { return pid_; }

    /// Before the start, in place of the pipe that it was made with.
    void replace_input(sys::Fd file);

    void start(const protocol::Start& start);

    /// Sends the rest of a long start, which a worker that is waiting for init's answer cannot take.
    void watch(sys::PollSet& events);

    /// Why the worker never became the program, if so. Ask once it has ended.
    std::optional<protocol::FromCell> failure_to_start();

    sys::Fd listener;  ///< Of the worker's own filter, if it has one.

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

/// Readable when a child may have ended, or has announced that it will.
sys::Fd watch_children();

/// From a wait status.
protocol::Exit exit_of(int status);

/// Kills every process but init, and waits until all are gone.
void kill_all();

}  // namespace agentbox::cell
