#pragma once

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "base/sys/check.hpp"
#include "base/sys/fd.hpp"

namespace agentbox::sys {

/// Wakes a thread from any other.
class Wakeup {
public:
    Wakeup() : fd_{duplicate(Fd{check(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd")}.get())} {}

    [[nodiscard]] int fd() const { return fd_.get(); }
    void notify() const { ::eventfd_write(fd(), 1); }
    void clear() const {
        eventfd_t ignored = 0;
        ::eventfd_read(fd(), &ignored);
    }

    /// False in a fork, where the thread to wake is gone, and any lock that it held stays held.
    [[nodiscard]] bool in_own_process() const { return ::getpid() == process_; }

private:
    Fd fd_;
    pid_t process_ = ::getpid();
};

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

    /// For a handler: the events that woke it.
    [[nodiscard]] int ready_events() const { return ready_events_; }

private:
    std::vector<pollfd> descriptors_;
    std::vector<std::function<void()>> handlers_;
    std::optional<Clock::time_point> deadline_;
    int ready_events_ = 0;
};

/// Whether the events came before the time ran out. With no time given, it waits for ever.
bool wait_for(int fd, int events, std::optional<Clock::duration> time = std::nullopt);

}  // namespace agentbox::sys
