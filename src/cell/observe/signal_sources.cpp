#include "cell/observe/signal_sources.hpp"

#include <unistd.h>

#include <system_error>

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "cell/init/processes.hpp"

namespace agentbox::cell {
namespace {

constexpr pid_t everyone = -1;

/// A libc keeps 32 and 33 for its threads, and their handlers restart calls.
constexpr SignalSet never_interrupting =
    only_signal(SIGKILL) | only_signal(SIGSTOP) | only_signal(32) | only_signal(33);

/// How the kernel's struct sigaction begins.
struct HandlerRequest {
    sighandler_t handler;
    unsigned long flags;
};

bool is_interrupting(sighandler_t handler, unsigned long flags) {
    return handler != SIG_DFL && handler != SIG_IGN && (flags & SA_RESTART) == 0;
}

int signal_of_event(const Notification& notification) {
    if (notification.argument(1) == 0) return 0;
    const auto event = notification.read<sigevent>(notification.argument(1));
    return event.sigev_notify == SIGEV_NONE || event.sigev_notify == SIGEV_THREAD ? 0 : event.sigev_signo;
}

}  // namespace

void SignalSources::note_call(const std::string& name, const Notification& notification) try {
    if (name == "rt_sigaction") return note_handler(notification);
    if (name == "timer_create" || name == "mq_notify")
        return expect_from_kernel(signal_of_event(notification));
    if (name == "prctl") return expect_from_kernel(notification.int_argument(1));  // PR_SET_PDEATHSIG
    if (name == "fcntl") return expect_from_kernel(notification.int_argument(2));  // F_SETSIG
    if (name == "ioctl") return expect_from_kernel(SIGINT);  // It makes a terminal, and may type Ctrl-C.
    const bool names_a_thread = name == "tgkill" || name == "rt_tgsigqueueinfo";
    if (names_a_thread && notification.int_argument(1) == notification.thread())
        return;  // It arrives between calls.
    note_signal(target_of(name, notification), notification.int_argument(names_a_thread ? 2 : 1));
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the kernel judges a bad address.
}

void SignalSources::note_handler(const Notification& notification) {
    const SignalSet signal = from_kernel_ & only_signal(notification.int_argument(0));
    if (signal == 0) return;
    if (notification.thread() == excused_process_ && (excused_ & signal) != 0) {
        excused_ &= ~signal;
        return;
    }
    const auto [handler, flags] = notification.read<HandlerRequest>(notification.argument(1));
    if (is_interrupting(handler, flags)) tracer.trace(notification.thread());
}

pid_t SignalSources::target_of(const std::string& name, const Notification& notification) const {
    const int first = notification.int_argument(0);
    if (name != "pidfd_send_signal") return first == 0 ? -::getpgid(notification.thread()) : first;
    const auto about = sys::try_read_file(sys::format("{}/fdinfo/{}", notification.thread(), first), proc_);
    const auto process = sys::keyed_number(about.value_or(""), "Pid:");
    return process && notification.int_argument(3) == 0 ? static_cast<pid_t>(*process) : everyone;
}

void SignalSources::note_fork(pid_t process) {
    for (int signal = 1; plan_.has_listener() && signal < NSIG; ++signal) {
        struct sigaction own{};  // Init's are the same.
        if ((from_kernel_ & only_signal(signal)) != 0 && ::sigaction(signal, nullptr, &own) == 0 &&
            is_interrupting(own.sa_handler, own.sa_flags))
            return Tracer::trace_new_worker(process);
    }
}

void SignalSources::excuse_first_handlers(pid_t interpreter) {
    excused_process_ = interpreter;
    excused_ = only_signal(SIGHUP) | only_signal(SIGQUIT) | only_signal(SIGALRM) | only_signal(SIGVTALRM) |
               only_signal(SIGPROF);
}

void SignalSources::note_signal(pid_t target, int signal) {
    const SignalSet signals = only_signal(signal) & ~from_kernel_ & ~never_interrupting;
    if (signals == 0 || !plan_.has_listener()) return;
    if (target > 0) return trace_if_catching(target, signal);
    for (const auto& name : processes_of_cell(plan_, proc_)) {
        const pid_t process = std::stoi(name);
        if (target == everyone || ::getpgid(process) == -target) trace_if_catching(process, signal);
    }
}

void SignalSources::send(pid_t process, int signal) {
    note_signal(process, signal);
    ::kill(process, signal);
}

void SignalSources::expect_from_kernel(int signal) {
    note_signal(everyone, signal);
    from_kernel_ |= only_signal(signal) & ~never_interrupting;
}

void SignalSources::trace_if_catching(pid_t process, int signal) {
    if (tracer.is_caught(process, signal)) tracer.trace(process);
}

}  // namespace agentbox::cell
