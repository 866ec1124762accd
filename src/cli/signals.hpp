#pragma once

#include <chrono>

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

}  // namespace agentbox::cli
