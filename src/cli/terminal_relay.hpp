#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include <agentbox/call.hpp>

#include "cli/gentle_stop.hpp"
#include "cli/user_terminal.hpp"

namespace agentbox::cli {

/// Whether standard input and output are both terminals.
bool has_terminal();

/// Joins the user's terminal to a program's own, which is in the cell. Only bytes and sizes cross.
class TerminalRelay {
public:
    /// Gives the job a terminal like the user's. The job's callbacks refer to this object.
    TerminalRelay(Job& job, const Policy& policy);

    /// Returns when the call has ended, with the user's terminal as it was.
    void run(Call& call);

    /// Prints a line, though not until a full-screen program has made way for it.
    void note_when_possible(std::string_view text);

    [[nodiscard]] bool has_closed() const { return terminal_.has_closed(); }
    [[nodiscard]] const GentleStop& hangup() const { return stop_; }
    [[nodiscard]] const std::string& failure() const { return terminal_.failure(); }

private:
    using Clock = std::chrono::steady_clock;

    void follow_job_control(Call& call);
    void pass_size(Call& call);
    void read_keys(Call& call);
    void handle_suspension(Call& call);
    void print_notes();

    UserTerminal terminal_;
    GentleStop stop_;
    Terminal size_ = UserTerminal::size();
    std::string unsent_keys_;
    std::string notes_;  ///< What is yet to go to standard error.
    Clock::time_point may_suspend_until_;
    int quit_keys_ = 0;  ///< How many have come in a row.
    Clock::time_point first_quit_key_;
};

}  // namespace agentbox::cli
