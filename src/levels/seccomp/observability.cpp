#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/text.hpp"
#include "levels/seccomp/filter.hpp"

namespace agentbox::levels {
namespace {

bool can_listen_and_read() {
    sock_filter allow_all BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    const sock_fprog program{1, &allow_all};
    char byte = 0;
    const iovec one{&byte, 1};
    return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program) >= 0 &&
           ::process_vm_readv(::getpid(), &one, 1, &one, 1, 0) == 1 &&
           ::ptrace(PTRACE_CONT, ::getpid(), nullptr, nullptr) != 0 && errno == ESRCH;  // It is not refused.
}

bool holds_in_a_child(bool (*probe)()) {
    const pid_t child = sys::check(::fork(), "probe this host's seccomp filter");
    if (child == 0) ::_exit(probe() ? 0 : 1);
    int status = -1;
    sys::retry([&] { return ::waitpid(child, &status, 0); });
    return status == 0;
}

}  // namespace

std::optional<std::string> obstacle_to_observing() {
    const auto yama = sys::try_read_file("/proc/sys/kernel/yama/ptrace_scope").value_or("0");
    if (sys::leading_number(yama).value_or(0) >= 2)
        return "Yama keeps init from reading a program's memory.\n  Set kernel.yama.ptrace_scope to 1.";
    if (::prctl(PR_GET_SECCOMP, 0, 0, 0, 0) != 0 && !holds_in_a_child(can_listen_and_read)) {
        return "an outer seccomp filter has the one listener, or forbids process_vm_readv or ptrace.\n"
               "  Run this program outside that sandbox, or change its profile.";
    }
    return std::nullopt;
}

}  // namespace agentbox::levels
