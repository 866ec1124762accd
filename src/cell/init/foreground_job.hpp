#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "cell/init/cell_context.hpp"
#include "cell/init/streams.hpp"

namespace agentbox::cell {

/// A single call's program on its terminal, with init in the part of a shell.
///
/// The program cannot lead a session of its own, as a step's does. Its process group would be an orphan, for
/// which the kernel drops the signal of Ctrl-Z.
class ForegroundJob {
public:
    /// Makes a terminal init's controlling one. Only a worker that is made afterwards has it too.
    static void take_terminal(int terminal);

    /// Puts that worker in the foreground, before it calls exec.
    ForegroundJob(const CellContext& cell, pid_t worker, int terminal);

    /// Call after reaping.
    void check_for_stop();

    /// Reports a stop, once what the program saved before it has reached the host. The host may then be
    /// suspended too, and its user will look at those files.
    void watch(sys::PollSet& events, Streams& streams);

    /// Continues the program and the rest of its group, as `fg` does.
    void resume();

    /// Sends SIGHUP as a terminal that closes does: to the program's group, and to the one that has the keys.
    void hang_up(const Streams& streams);
    /// Whether processes are left that may still be acting on that, as an editor under a shell that has
    /// ended.
    [[nodiscard]] bool is_hanging_up() const;

private:
    [[nodiscard]] bool is_stopped() const;

    const CellContext& cell_;
    pid_t worker_;
    bool was_stopped_ = false;
    std::optional<sys::Clock::time_point> files_settled_at_;
    std::optional<sys::Clock::time_point> hangup_ends_at_;
    std::optional<std::uint64_t> report_after_round_;
};

}  // namespace agentbox::cell
