#pragma once

#include <string>

#include "cell/observe/notification.hpp"
#include "cell/observe/tracer.hpp"

namespace agentbox::cell {

/// Decides when to trace a process: from the moment when a signal could interrupt its calls.
///
/// Python, Node, Rust and test frameworks all have handlers for SIGINT or a crash, which seldom run. Tracing
/// would slow those programs, and some act differently under what they take for a debugger. So a handler is
/// enough only for a signal that the kernel sends. For any other, init waits until something is about to send
/// it.
class SignalSources {
public:
    SignalSources(const protocol::CellPlan& plan, int proc) : tracer{plan, proc}, plan_{plan}, proc_{proc} {}

    /// Call before a system call that installs a handler, or sends or asks for a signal.
    void note_call(const std::string& name, const Notification& notification);

    /// A fork of an interpreter has the handlers that its preloaded modules installed.
    void note_fork(pid_t process);

    /// A session's interpreter starts by handling the signals that would end it. In a step they still do, so
    /// those handlers are no reason to trace it. See signals.py.
    void excuse_first_handlers(pid_t interpreter);

    /// Call before init sends a signal. `target` is as for kill, but may not be 0.
    void note_signal(pid_t target, int signal);

    /// Notes a signal, and sends it.
    void send(pid_t process, int signal);

    Tracer tracer;

private:
    void note_handler(const Notification& notification);
    void expect_from_kernel(int signal);
    void trace_if_catching(pid_t process, int signal);
    [[nodiscard]] pid_t target_of(const std::string& name, const Notification& notification) const;

    const protocol::CellPlan& plan_;
    int proc_;
    pid_t excused_process_ = 0;
    SignalSet excused_ = 0;

    /// The signals that the kernel may send with no warning. A program can add to them, as with timer_create.
    SignalSet from_kernel_ = only_signal(SIGALRM) | only_signal(SIGVTALRM) | only_signal(SIGPROF) |
                             only_signal(SIGCHLD) | only_signal(SIGIO) | only_signal(SIGURG) |
                             only_signal(SIGXCPU) | only_signal(SIGHUP) | only_signal(SIGCONT) |
                             only_signal(SIGQUIT) | only_signal(SIGTSTP) | only_signal(SIGTTIN) |
                             only_signal(SIGTTOU) | only_signal(SIGWINCH);
};

}  // namespace agentbox::cell
