#pragma once

#include <sys/eventfd.h>
#include <unistd.h>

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

}  // namespace agentbox::sys
