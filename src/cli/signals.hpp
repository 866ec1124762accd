#pragma once

#include <chrono>

namespace agentbox::cli {

/// How often a loop that waits for a call should look at caught_signal().
inline constexpr auto signal_check = std::chrono::milliseconds{20};

/// From here on the first signal to end is only noted, and interrupts reads and writes. A second SIGINT or
/// SIGTERM kills.
void catch_signals();

/// The same for SIGPIPE, in a command that has files to save.
void catch_broken_pipes();

/// Its number, or 0.
int caught_signal();

}  // namespace agentbox::cli
