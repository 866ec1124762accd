#pragma once

#include <functional>
#include <map>
#include <set>

#include "base/sys/poll_set.hpp"
#include "cell/init/cell_context.hpp"

// Which process of a session is killed when its memory runs out. The interpreter and the copies of it that
// wait in checkpoints hold the session's variables, so they come after the others, and init comes last.
namespace agentbox::cell::session {

/// The order under a cgroup, where the kernel chooses by size and oom_score_adj.
///
/// Every program starts with the highest score. The interpreter's is lowered only while another process might
/// be the cause, so the cell always has one that the host's OOM killer takes first. A child inherits its
/// parent's score and the kernel tells init of no fork, so this looks at the processes on a timer.
class OomScores {
public:
    explicit OomScores(const CellContext& cell) : cell_{cell} {}

    /// Call before each wait. A look follows each event of the session, and repeats while Python runs a step.
    /// `copies` is called only for a look.
    void watch(sys::PollSet& events, bool is_python_running, const std::function<std::set<pid_t>()>& copies);

private:
    enum class Phase : std::uint8_t { idle, waiting, due };

    /// Returns whether the interpreter has grown since the last look.
    bool assign_scores(std::set<pid_t> holders);
    [[nodiscard]] int lowered_score() const;

    const CellContext& cell_;
    sys::Fd timer_;  ///< A deadline on each wait would slow every step.
    Phase phase_ = Phase::idle;
    std::map<pid_t, int> scores_;  ///< As last written.
    std::uint64_t interpreter_bytes_ = 0;
};

/// The order with no cgroup, once the watchdog has found the cell over its limit. Kills as few processes as
/// will bring it under. Returns false if that cannot be done, as when its files alone are too large.
bool try_killing_to_fit(const CellContext& cell, std::set<pid_t> copies);

}  // namespace agentbox::cell::session
