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

/// Carries an exit code from the worker to init.
inline constexpr int exit_announcement = SIGUSR1;

/// With no cgroup, usage comes from reaping the worker. With no namespaces, pid 1 is not init.
inline bool announces_exits(const protocol::CellPlan& plan) {
    return !plan.watchdog && plan.has_own_pids();
}

/// The process that becomes the program.
class Worker {
public:
    enum class Memory : bool { own, shared };

    Worker(const protocol::CellPlan& plan, const View& view, int control, std::optional<StepTag> tag)
        : plan_{plan}, view_{view}, tag_{tag}, init_{sys::Fd{control}, protocol::Peer::trusted} {}

    /// Takes the standard streams, and lets go of all else that was init's.
    void separate_from_init(const std::array<int, 3>& streams, Memory memory);

    /// Enters the call's folder and applies the last restrictions. `await_start` does this itself.
    void apply_start(const protocol::Start& start);

    void await_input_file();

    /// For a program that is started by exec, since the Python template ignores some.
    static void restore_signals();

    [[noreturn]] void exec(const protocol::Start& start);

    // For a program that runs without exec, in this order.

    [[nodiscard]] bool has_call() const;
    protocol::Start await_start();

    [[nodiscard]] bool has_input_file() const { return has_input_file_; }

    /// Leaves the program only the three standard descriptors.
    void detach();

    /// The kernel tells a parent of an exit only after it has freed the memory. This tells init first, and
    /// waits to be killed. If it returns, exit as usual.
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

/// Runs a call in a worker that was forked ahead of it, and does not return. With none, the call is an exec.
using WorkerMain = std::function<void(Worker&)>;

}  // namespace agentbox::cell
