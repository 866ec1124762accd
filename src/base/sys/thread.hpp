#pragma once

#include <csignal>
#include <memory>
#include <thread>

#include "base/sys/process.hpp"

namespace agentbox::sys {

/// Starts a thread with all signals blocked, since the host's signals must go to its own threads.
template <class Body>
std::thread thread_without_signals(Body body) {
    sigset_t before;
    ::pthread_sigmask(SIG_SETMASK, nullptr, &before);
    const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore{
        &before, [](sigset_t* mask) { ::pthread_sigmask(SIG_SETMASK, mask, nullptr); }};
    sys::block_all_signals();
    return std::thread{std::move(body)};
}

}  // namespace agentbox::sys
