#pragma once

#include <sys/types.h>

#include <array>
#include <functional>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/plan.hpp"
#include "cell/init/processes.hpp"
#include "cell/link/worker_link.hpp"
#include "cell/walls/landlock.hpp"

namespace agentbox::cell {

/// The process that becomes the program.
class Worker final : public WorkerLink {
public:
    enum class Memory : bool { own, shared };

    Worker(const protocol::CellPlan& plan, const View& view, int control, std::optional<StepTag> tag)
        : WorkerLink{plan, control, !tag}, plan_{plan}, view_{view}, tag_{tag} {}

    /// Installs the standard streams, closes init's other descriptors, and confines this process.
    void separate_from_init(const std::array<int, 3>& streams, Memory memory);

    void prepare_start() override;

    /// Enters the call's folder and applies the last restrictions. `await_start` does this itself.
    void apply_start(const protocol::Start& start) override;

    /// Resets the signals that the Python template ignores, which exec would leave ignored.
    static void restore_signals();

    /// Lets the program that `exec` starts go on talking to init, on this descriptor.
    void keep_socket_as(int number);

    [[noreturn]] void exec(const protocol::Start& start);

private:
    const protocol::CellPlan& plan_;
    const View& view_;
    std::optional<StepTag> tag_;
    sys::Fd execution_rules_;
};

/// Runs a call in a worker that was forked ahead of it, and does not return. If empty, the worker calls exec.
using WorkerMain = std::function<void(Worker&)>;

}  // namespace agentbox::cell
