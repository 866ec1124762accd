#pragma once

#include <sys/types.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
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

}  // namespace agentbox::sys
