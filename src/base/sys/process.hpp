#pragma once

#include <sys/types.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/sys/fd.hpp"

namespace agentbox::sys {

struct Child {
    pid_t pid;
    Fd handle;  ///< A pidfd.
};

/// Forks into new namespaces, and into a v2 cgroup if one is given. Returns nothing in the child.
/// It bypasses libc's fork handlers, so the caller must have one thread.
std::optional<Child> clone_process(std::uint64_t namespaces, int cgroup = -1);

Fd open_process(pid_t pid);
void kill_process(int handle, int signal = SIGKILL);

/// Waits for a child to end and reaps it, unless somebody else has.
void reap_process(int handle);

/// A variable of this process's environment. Empty if it is not set.
std::string host_variable(const char* name);

std::string host_name();

/// Cores that this process may run on.
std::size_t usable_cores();

/// The null-terminated array that exec wants. It points into `strings`.
std::vector<char*> to_pointers(const std::vector<std::string>& strings);

/// `disposition` is SIG_DFL or SIG_IGN.
void set_signal(int signal, sighandler_t disposition);

void change_signal_mask(int how, const sigset_t& signals);
void block_all_signals();
void unblock_all_signals();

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
