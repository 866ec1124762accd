#pragma once

#include <sys/eventfd.h>
#include <unistd.h>

#include "sys/check.hpp"
#include "sys/fd.hpp"

namespace agentbox::sys {

/// Wakes a thread from any other.
class Doorbell {
public:
    Doorbell()
        : fd_{duplicate(Fd{check(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd")}.get())} {}

    [[nodiscard]] int fd() const { return fd_.get(); }
    void ring() const { ::eventfd_write(fd(), 1); }
    void answer() const {
        eventfd_t ignored = 0;
        ::eventfd_read(fd(), &ignored);
    }

    /// In a fork the thread is gone, and any lock that it held stays held.
    [[nodiscard]] bool in_own_process() const { return ::getpid() == process_; }

private:
    Fd fd_;
    pid_t process_ = ::getpid();
};

}  // namespace agentbox::sys
