#pragma once

#include <poll.h>

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

namespace agentbox::sys {

using Clock = std::chrono::steady_clock;

/// One turn of an event loop: say what to wait for, then wait. It keeps nothing in the kernel, so a fork
/// that holds copies of the descriptors cannot disturb it.
class PollSet {
public:
    /// A negative `fd` is ignored.
    void watch(int fd, int events, std::function<void()> on_ready);
    void wake_at(std::optional<Clock::time_point> time);

    /// Runs the handlers of all that is ready, in the order they were added, and forgets everything.
    void wait();

private:
    std::vector<pollfd> descriptors_;
    std::vector<std::function<void()>> handlers_;
    std::optional<Clock::time_point> deadline_;
};

/// Whether the events came before the time ran out. With no time given, it waits for ever.
bool wait_for(int fd, int events, std::optional<Clock::duration> time = std::nullopt);

}  // namespace agentbox::sys
