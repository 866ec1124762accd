#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

// What depends on the processor. A port also needs cell/observe/stopped_thread.cpp and the names in the
// seccomp allowlist.
#if !(defined(__x86_64__) || defined(__aarch64__)) || defined(__ILP32__)
#error "agentbox supports x86-64 and aarch64"
#endif

namespace agentbox::sys {

/// Which argument of clone holds its flags.
inline constexpr unsigned clone_flags_argument = 0;

/// Old calls that newer architectures never had.
#ifdef SYS_chmod
inline constexpr int chmod_call = SYS_chmod;
inline constexpr int chown_call = SYS_chown;
inline constexpr int lchown_call = SYS_lchown;
inline constexpr int epoll_wait_call = SYS_epoll_wait;
#else
inline constexpr int chmod_call = -1;
inline constexpr int chown_call = -1;
inline constexpr int lchown_call = -1;
inline constexpr int epoll_wait_call = -1;
#endif

/// clone with no new stack. With CLONE_PIDFD, the handle comes back in place of the parent's thread id.
inline long raw_clone(std::uint64_t flags, int* handle) {
    return ::syscall(SYS_clone, flags, nullptr, handle, nullptr, nullptr);
}

}  // namespace agentbox::sys
