#include "cell/observe/cut_calls.hpp"

#include <sys/syscall.h>
#include <sys/uio.h>

#include <cerrno>
#include <cstddef>

#include "base/sys/architecture.hpp"

namespace agentbox::cell {
namespace {

std::optional<SystemCall> rest_of_writev(const StoppedThread& thread, SystemCall call) {
    auto written = static_cast<std::uint64_t>(call.result);
    for (std::uint64_t index = 0; index < call.arguments[2] && index < UIO_MAXIOV; ++index) {
        const auto piece = call.arguments[1] + (index * sizeof(iovec));
        const auto start = thread.read_word(piece + offsetof(iovec, iov_base));
        const auto size = thread.read_word(piece + offsetof(iovec, iov_len));
        if (!start || !size) break;
        if (written < *size)
            return SystemCall{SYS_write, {call.arguments[0], *start + written, *size - written}};
        written -= *size;
    }
    return std::nullopt;
}

}  // namespace

bool is_cut_wait(const SystemCall& call) {
    if (call.result != -EINTR) return false;
    const auto& arguments = call.arguments;
    if (call.number == sys::epoll_wait_call || call.number == SYS_epoll_pwait)
        return static_cast<int>(arguments[3]) <= 0;
    if (call.number == SYS_epoll_pwait2 || call.number == SYS_semtimedop) return arguments[3] == 0;
    return call.number == SYS_semop || (call.number == SYS_rt_sigtimedwait && arguments[2] == 0);
}

std::optional<SystemCall> rest_of_write(const StoppedThread& thread, const SystemCall& call) {
    if (call.result <= 0) return std::nullopt;
    if (call.number == SYS_writev) return rest_of_writev(thread, call);
    const auto written = static_cast<std::uint64_t>(call.result);
    if ((call.number != SYS_write && call.number != SYS_sendto) || written >= call.arguments[2])
        return std::nullopt;
    SystemCall rest = call;
    rest.arguments[1] += written;
    rest.arguments[2] -= written;
    return rest;
}

}  // namespace agentbox::cell
