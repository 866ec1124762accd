#pragma once

#include <map>
#include <string_view>

#include "base/protocol/plan.hpp"
#include "base/sys/poll_set.hpp"
#include "cell/observe/stopped_thread.hpp"

namespace agentbox::cell {

/// Keeps a signal from failing a call that is waiting for init.
///
/// Until init has received a call, a signal withdraws it, and the call fails with EINTR without having been
/// made. So at a signal that finds a traced thread in such a call, init holds the signal back and restarts
/// the call. Once it has answered, it interrupts the call, which now ends as it would with no sandbox: only
/// one that really waits gets EINTR. Then it delivers the signal.
///
/// `SignalSources` says which processes need this.
class Tracer {
public:
    Tracer(const protocol::CellPlan& plan, int proc) : plan_{plan}, proc_{proc} {}

    /// Traces all of a thread's process, and its forks, until each calls exec.
    void trace(pid_t thread);

    /// The same for a worker that has just sent its listener, and is about to become dumpable.
    static void trace_new_worker(pid_t worker);

    [[nodiscard]] bool is_caught(pid_t thread, int signal) const;

    void note_answer(pid_t thread);

    /// Asks a thread to stop, and returns whether init traces it.
    [[nodiscard]] static bool try_interrupt(pid_t thread);

    /// Ceases to trace a thread, if it stops soon enough.
    void release(pid_t thread);

    /// As waitpid for any child, but it handles the stops of traced threads itself, and returns only deaths.
    pid_t reap(int& status, int flags);

private:
    /// The state of a thread that is being single-stepped through one system call.
    struct SingleStep {
        SignalSet blocked = 0;  ///< What the program itself blocks.
        std::optional<siginfo_t> held{};
        bool is_answered = false;
        std::optional<SystemCall> partial_write{};  ///< Its result is the count so far.
    };

    std::size_t trace_threads_of(pid_t process) const;
    void on_stop(const StoppedThread& thread, int status);
    void on_signal(const StoppedThread& thread, int signal);
    void on_signal_while_stepping(const StoppedThread& thread, int signal);
    void begin_single_step(const StoppedThread& thread, SingleStep state);
    SingleStep end_single_step(const StoppedThread& thread);
    void continue_write(const StoppedThread& thread, const SingleStep& state);
    [[nodiscard]] bool writes_an_output(pid_t thread, const SystemCall& call) const;

    /// `key` is a line of /proc/PID/status, such as "SigCgt:".
    [[nodiscard]] SignalSet signals_of(pid_t thread, std::string_view key) const;
    [[nodiscard]] bool is_ignored(pid_t thread, int signal) const;

    const protocol::CellPlan& plan_;
    int proc_;
    std::map<pid_t, SingleStep> single_steps_;

    /// Processes that may have been starting a thread as tracing began, and until when to look for that
    /// thread.
    std::map<pid_t, sys::Clock::time_point> recheck_until_;
};

}  // namespace agentbox::cell
