#pragma once

#include <sys/types.h>

#include <csignal>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/plan.hpp"
#include "base/sys/immovable.hpp"

namespace agentbox::cell {

/// The signal that carries an exit code from the worker to init. See WorkerLink::announce_exit.
inline constexpr int exit_announcement = SIGUSR1;

/// Not without a cgroup, since usage then comes from reaping the worker; nor where pid 1 is not init.
inline bool announces_exits(const protocol::CellPlan& plan) {
    return !plan.watchdog && plan.has_own_pids();
}

/// A worker's side of its socket to init. It raises no wall, so it needs no library that an image may lack.
class WorkerLink {
public:
    WorkerLink(const protocol::CellPlan& plan, int control, bool is_whole_call)
        : plan_{plan}, init_{sys::Fd{control}, protocol::Peer::trusted}, is_whole_call_{is_whole_call} {}
    virtual ~WorkerLink() = default;
    AGENTBOX_IMMOVABLE(WorkerLink);

    /// Does what it can of `apply_start` while no caller is waiting.
    virtual void prepare_start() {}

    /// Enters the call's folder. `await_start` does this itself.
    virtual void apply_start(const protocol::Start& start);

    void await_input_file();

    // For a program that runs without exec, in this order.

    [[nodiscard]] bool has_call() const;
    protocol::Start await_start();

    [[nodiscard]] bool has_input_file() const { return has_input_file_; }

    /// Leaves the program only the three standard descriptors.
    void detach();

    /// Sends init the exit code and waits to be killed, since the kernel would tell init only after freeing
    /// the memory. If it returns, exit as usual.
    void announce_exit(int status) const;

    [[noreturn]] void fail(const protocol::FromCell& report);

    /// Reports `errno`.
    [[noreturn]] void fail(protocol::Exit::Ending ending);

protected:
    [[nodiscard]] protocol::ChannelFromCell& init() { return init_; }

private:
    void take_input_file();

    const protocol::CellPlan& plan_;
    protocol::ChannelFromCell init_;
    bool is_whole_call_;  ///< It is no step of a session.
    pid_t pid_ = 0;
    bool has_input_file_ = false;
};

}  // namespace agentbox::cell
