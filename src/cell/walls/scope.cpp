#include "cell/walls/scope.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/process.hpp"

namespace agentbox::cell {
namespace {

// A fork inherits the handlers below, but only the process whose own scope was checked may act on them.
volatile std::sig_atomic_t checked_process = 0;  // NOLINT(*-avoid-non-const-global-variables)

[[noreturn]] void end_scope(int /*signal*/) {
    if (::getpid() == checked_process) {
        ::kill(-1, SIGKILL);
        // Reap them here, since the host's pid 1 may never do so.
        while (::waitpid(-1, nullptr, __WALL) > 0 || errno == EINTR) {
        }
    }
    ::_exit(0);
}

void reap_children(int signal) {
    const int saved = errno;
    int status = 0;
    while (::waitpid(-1, &status, WNOHANG) > 0) {
        if (WIFSIGNALED(status)) end_scope(signal);
    }
    errno = saved;
}

void handle(int signal, void (*handler)(int)) {
    struct sigaction action{};
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    sys::check(::sigaction(signal, &action, nullptr), "handle signal {}", signal);
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, signal);
    sys::change_signal_mask(SIG_UNBLOCK, one);
}

}  // namespace

void end_scope_on_sigterm() {
    const pid_t parent = ::getppid();
    if (parent == 1 || ::kill(parent, 0) == 0 || errno != EPERM)
        throw HostError{"signals are not confined to the cell"};
    sys::check(::prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), "adopt orphans");
    checked_process = ::getpid();
    handle(SIGTERM, end_scope);
    sys::check(::prctl(PR_SET_PDEATHSIG, SIGTERM, 0, 0, 0), "follow the parent process");
    if (::getppid() != parent) ::_exit(0);
}

void end_scope_if_a_child_is_killed() {
    handle(SIGCHLD, reap_children);
}

void kill_all_others() {
    if (::getpid() != 1 && ::getpid() != checked_process)
        throw HostError{"init has no pid namespace or scope of its own"};
    ::kill(-1, SIGKILL);
}

}  // namespace agentbox::cell
