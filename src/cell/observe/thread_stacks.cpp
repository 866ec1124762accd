#include "cell/observe/thread_stacks.hpp"

#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include "cell/init/processes.hpp"

namespace agentbox::cell {
namespace {

constexpr rlim_t usual_stack = rlim_t{8} << 20U;
constexpr std::size_t most_remembered = 4096;

}  // namespace

bool ThreadStacks::is_first_reading(pid_t thread) {
    constexpr std::size_t start_of_stack = 28;
    const auto start_in = [&](pid_t process) {
        return ProcessStat{proc_, std::to_string(process)}.number(start_of_stack);
    };
    // A warm call has init's stack address, and its glibc has started already.
    if (started_.empty() || started_.size() == most_remembered) started_ = {start_in(::getpid())};
    return started_.insert(start_in(thread)).second;
}

void ThreadStacks::answer(const Notification& notification) {
    rlimit limit{};
    if (::prlimit(notification.thread(), RLIMIT_STACK, nullptr, &limit) != 0 ||
        limit.rlim_cur != plan_.limits.stack || !is_first_reading(notification.thread()))
        return notification.proceed();
    limit.rlim_cur = usual_stack;
    const iovec ours{&limit, sizeof limit};
    // NOLINTNEXTLINE(*-no-int-to-ptr)
    const iovec theirs{reinterpret_cast<void*>(notification.argument(3)), sizeof limit};
    notification.check_valid();
    ::process_vm_writev(notification.thread(), &ours, 1, &theirs, 1, 0) == sizeof limit
        ? notification.fail(0)
        : notification.proceed();
}

}  // namespace agentbox::cell
