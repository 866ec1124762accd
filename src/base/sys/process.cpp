#include "base/sys/process.hpp"

#include <linux/sched.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include <array>
#include <climits>
#include "base/sys/architecture.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"

namespace agentbox::sys {

std::optional<Child> clone_process(std::uint64_t namespaces, int cgroup) {
    int handle = -1;
    const std::uint64_t flags = namespaces | CLONE_PIDFD;
    long pid = -1;
    if (cgroup >= 0) {
        clone_args arguments{};
        arguments.flags = flags | CLONE_INTO_CGROUP;
        arguments.pidfd = reinterpret_cast<std::uintptr_t>(&handle);
        arguments.exit_signal = SIGCHLD;
        arguments.cgroup = cgroup;
        pid = ::syscall(SYS_clone3, &arguments, sizeof arguments);
    }
    if (cgroup < 0 || (pid < 0 && errno == ENOSYS)) {  // Containers' seccomp filters hide clone3.
        pid = raw_clone(flags | SIGCHLD, &handle);
        if (pid == 0 && cgroup >= 0 && !try_write_setting(cgroup, "cgroup.procs", "0")) ::_exit(1);
    }
    check(pid, "start a process{}", namespaces == 0 ? "" : " in new namespaces");
    if (pid == 0) return std::nullopt;
    return Child{static_cast<pid_t>(pid), Fd{handle}};
}

Fd open_process(pid_t pid) {
    return Fd{check(::syscall(SYS_pidfd_open, pid, 0), "open process {}", pid)};
}

void kill_process(int handle, int signal) {
    ::syscall(SYS_pidfd_send_signal, handle, signal, nullptr, 0);
}

void reap_process(int handle) {
    constexpr int by_pidfd = 3;  // P_PIDFD, which glibc has only from 2.36.
    siginfo_t info{};
    retry([&] { return ::syscall(SYS_waitid, by_pidfd, handle, &info, WEXITED, nullptr); });
}

std::string host_variable(const char* name) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    return value == nullptr ? "" : value;
}

std::string host_name() {
    std::array<char, HOST_NAME_MAX + 1> name{};
    return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "";
}

std::size_t usable_cores() {
    cpu_set_t cores;
    if (::sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
    return std::max(::sysconf(_SC_NPROCESSORS_ONLN), 1L);
}

std::vector<char*> to_pointers(const std::vector<std::string>& strings) {
    std::vector<char*> pointers;
    pointers.reserve(strings.size() + 1);
    for (const auto& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
    pointers.push_back(nullptr);
    return pointers;
}

void set_signal(int signal, sighandler_t disposition) {
    check(std::signal(signal, disposition) == SIG_ERR ? -1 : 0, "set the action of signal {}", signal);
}

void change_signal_mask(int how, const sigset_t& signals) {
    errno = ::pthread_sigmask(how, &signals, nullptr);
    check(errno == 0 ? 0 : -1, "change the signal mask");
}

void block_all_signals() {
    sigset_t all;
    sigfillset(&all);
    change_signal_mask(SIG_SETMASK, all);
}

void unblock_all_signals() {
    sigset_t none;
    sigemptyset(&none);
    change_signal_mask(SIG_SETMASK, none);
}

}  // namespace agentbox::sys
