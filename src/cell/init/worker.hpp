#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>
#include <functional>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/plan.hpp"
#include "cell/init/processes.hpp"
#include "cell/walls/landlock.hpp"

namespace agentbox::cell {

/// The signal that carries an exit code from the worker to init. See Worker::announce_exit.
inline constexpr int exit_announcement = SIGUSR1;

/// Not without a cgroup, since usage then comes from reaping the worker; nor where pid 1 is not init.
inline bool announces_exits(const protocol::CellPlan& plan) {
    return !plan.watchdog && plan.has_own_pids();
}

/// The process that becomes the program.
class Worker {
public:
    enum class Memory : bool { own, shared };

    Worker(const protocol::CellPlan& plan, const View& view, int control, std::optional<StepTag> tag)
        : plan_{plan}, view_{view}, tag_{tag}, init_{sys::Fd{control}, protocol::Peer::trusted} {}

    /// Installs the standard streams, closes init's other descriptors, and confines this process.
    void separate_from_init(const std::array<int, 3>& streams, Memory memory);

    /// Enters the call's folder and applies the last restrictions. `await_start` does this itself.
    void apply_start(const protocol::Start& start);

    void await_input_file();

    /// Resets the signals that the Python template ignores, which exec would leave ignored.
    static void restore_signals();

    [[noreturn]] void exec(const protocol::Start& start);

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

private:
    void take_input_file();

    const protocol::CellPlan& plan_;
    const View& view_;
    std::optional<StepTag> tag_;
    protocol::ChannelFromCell init_;
    pid_t pid_ = 0;
    bool has_input_file_ = false;
};

/// Runs a call in a worker that was forked ahead of it, and does not return. If empty, the worker calls exec.
using WorkerMain = std::function<void(Worker&)>;

}  // namespace agentbox::cell
