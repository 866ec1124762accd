#pragma once

#include <chrono>
#include <csignal>
#include <map>

namespace agentbox::cli {

/// How often a loop that waits for a call should look at caught_signal().
inline constexpr auto signal_check = std::chrono::milliseconds{20};

/// After this, the first SIGINT, SIGTERM or SIGHUP is only recorded, and interrupts reads and writes. A
/// second SIGINT or SIGTERM kills the process.
void catch_signals();

/// The same for SIGPIPE, in a command that has files to save.
void catch_broken_pipes();

/// The number of the signal that was caught, or 0.
int caught_signal();

/// While it lives, no signal that can be caught ends or stops this process, which has a terminal to restore
/// first. One that would have ended it becomes caught_signal(). Call catch_signals first.
class TerminalSignals {
public:
    TerminalSignals();
    ~TerminalSignals();
    TerminalSignals(const TerminalSignals&) = delete;
    TerminalSignals(TerminalSignals&&) = delete;
    TerminalSignals& operator=(const TerminalSignals&) = delete;
    TerminalSignals& operator=(TerminalSignals&&) = delete;

    /// Whether SIGCONT or SIGTSTP has come since it was last taken.
    static bool take(int signal);

    /// Stops this process's group, as Ctrl-Z would have, and returns when it is continued.
    static void suspend();

private:
    std::map<int, struct sigaction> before_;
};

}  // namespace agentbox::cli
