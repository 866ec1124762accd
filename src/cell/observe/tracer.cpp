#include "cell/observe/tracer.hpp"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "cell/init/census.hpp"
#include "cell/init/streams.hpp"
#include "cell/observe/cut_calls.hpp"

namespace agentbox::cell {
namespace {

constexpr int most_stops_in_a_turn = 16;
constexpr auto settling_time = std::chrono::milliseconds{200};

constexpr SignalSet ignored_by_default =
    only_signal(SIGCHLD) | only_signal(SIGCONT) | only_signal(SIGURG) | only_signal(SIGWINCH);

/// A write raises these itself, and would again if it were carried on.
constexpr SignalSet raised_by_writes = only_signal(SIGPIPE) | only_signal(SIGXFSZ);

/// It fails for a thread that is traced already. It does not stop or wake the thread.
bool try_seize(pid_t thread) {
    constexpr long events =
        PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC;
    return ::ptrace(PTRACE_SEIZE, thread, nullptr, events) == 0;
}

}  // namespace

void Tracer::trace(pid_t thread) {
    if (trace_threads_of(thread) > 1) unsettled_[thread] = sys::Clock::now() + settling_time;
}

/// Returns how many were not traced before.
std::size_t Tracer::trace_threads_of(pid_t process) const {
    std::size_t total = 0;
    for (std::size_t found = 1; found > 0; total += found) {
        found = 0;
        for (const auto& thread : names_in(proc_, sys::format("{}/task", process)))
            found += try_seize(std::stoi(thread)) ? 1 : 0;
    }
    return total;
}

SignalSet Tracer::signals_of(pid_t thread, std::string_view key) const {
    const auto status = sys::try_read_file(sys::format("{}/status", thread), proc_).value_or("");
    SignalSet signals = 0;
    for (const auto line : sys::split(status, "\n")) {
        if (!line.starts_with(key)) continue;
        const auto digits = sys::trim(line.substr(key.size()));
        std::from_chars(digits.data(), digits.data() + digits.size(), signals, 16);
    }
    return signals;
}

bool Tracer::is_caught(pid_t thread, int signal) const {
    return (signals_of(thread, "SigCgt:") & only_signal(signal)) != 0;
}

bool Tracer::is_ignored(pid_t thread, int signal) const {
    const auto ignored =
        signals_of(thread, "SigIgn:") | (ignored_by_default & ~signals_of(thread, "SigCgt:"));
    return (ignored & only_signal(signal)) != 0;
}

void Tracer::note_answer(pid_t thread) {
    if (const auto found = stepping_.find(thread);
        found != stepping_.end() && found->second.held && !found->second.cut_write) {
        found->second.is_answered = true;
        ::ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr);  // It stands in for the signal.
    }
    std::erase_if(unsettled_, [this](const auto& process) {
        trace_threads_of(process.first);
        return sys::Clock::now() > process.second;
    });
}

pid_t Tracer::reap(int& status, int flags) {
    for (int stops = 1;; ++stops) {
        const pid_t thread = ::waitpid(-1, &status, flags | __WALL);
        if (thread <= 0 || !WIFSTOPPED(status)) {
            stepping_.erase(thread);
            unsettled_.erase(thread);
            return thread;
        }
        on_stop(StoppedThread{thread}, status);
        if ((flags & WNOHANG) == 0 || stops < most_stops_in_a_turn) continue;
        static_cast<void>(::raise(SIGCHLD));  // So init comes back for the rest after its other work.
        return 0;
    }
}

void Tracer::on_stop(const StoppedThread& thread, int status) {
    const int event = status >> 16;  // NOLINT(*-signed-bitwise): as ptrace(2) has it.
    const int signal = WSTOPSIG(status);
    const bool is_stepping = stepping_.contains(thread.id());
    if (event == PTRACE_EVENT_EXEC) {  // Its handlers are gone.
        stepping_.erase(thread.id());
        thread.detach();
    } else if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
        thread.await_continuation();
    } else if (event != 0) {
        is_stepping ? thread.step() : thread.resume();
    } else {
        is_stepping ? on_signal_while_stepping(thread, signal) : on_signal(thread, signal);
    }
}

void Tracer::on_signal(const StoppedThread& thread, int signal) {
    auto call = thread.call();
    if (!call) return thread.resume(signal);
    if (call->result == restart::if_handler_asks) {
        if (plan_.find_notified(call->number, call->arguments) != nullptr && is_caught(thread.id(), signal))
            return begin_step(thread, {.held = thread.signal()});
    } else if (is_cut_wait(*call) && is_ignored(thread.id(), signal)) {
        call->result = restart::unless_handled;
        thread.set_call(*call);
    } else if ((raised_by_writes & only_signal(signal)) == 0 && rest_of_write(thread, *call)) {
        if (is_ignored(thread.id(), signal)) return continue_write(thread, {.cut_write = call});
        if (writes_an_output(thread.id(), *call) && is_caught(thread.id(), signal))
            return continue_write(thread, {.held = thread.signal(), .cut_write = call});
    }
    thread.resume(signal);
}

/// Unbuffered Python takes a part for the whole, as it may with a file, and would lose the rest of a print.
bool Tracer::writes_an_output(pid_t thread, const SystemCall& call) const {
    return Streams::is_output(proc_, thread, static_cast<int>(call.arguments[0]));
}

/// Steps through the next piece, or else ends the stop.
void Tracer::continue_write(const StoppedThread& thread, const Stepping& stepping) {
    auto rest = rest_of_write(thread, stepping.cut_write.value_or(SystemCall{}));
    if (!rest) return stepping.held ? thread.deliver(*stepping.held) : thread.resume();
    rest->result = restart::always;
    thread.set_call(*rest);
    begin_step(thread, stepping);
}

/// If SIGTRAP were blocked, the kernel would reset its handler to report the step.
void Tracer::begin_step(const StoppedThread& thread, Stepping stepping) {
    stepping.blocked = thread.blocked();
    thread.block((stepping.held ? ~SignalSet{0} : stepping.blocked) & ~only_signal(SIGTRAP));
    stepping_[thread.id()] = stepping;
    thread.step();
}

Tracer::Stepping Tracer::end_step(const StoppedThread& thread) {
    const Stepping stepping = stepping_.extract(thread.id()).mapped();
    thread.block(stepping.blocked);
    return stepping;
}

void Tracer::on_signal_while_stepping(const StoppedThread& thread, int signal) {
    const Stepping& now = stepping_.at(thread.id());
    const auto call = thread.call();
    // SIGSTOP cannot be blocked, so it may come while a signal is held, and withdraw the call again.
    if (now.held && signal != SIGTRAP) return thread.step(signal);
    const bool was_not_made = call && call->result == restart::if_handler_asks && !now.is_answered;
    if (now.held && was_not_made) return thread.step();

    Stepping ended = end_step(thread);
    if (auto& write = ended.cut_write) {
        // The step's own SIGTRAP comes first, so any other signal has come before the call was made.
        const long more = signal == SIGTRAP && call ? std::max(call->result, 0L) : 0;
        write->result += more;
        thread.set_call(*write);
        if (signal != SIGTRAP) return on_signal(thread, signal);
        if (call && more > 0 && std::cmp_equal(more, call->arguments[2]))
            return continue_write(thread, ended);
    }
    ended.held ? thread.deliver(*ended.held) : thread.resume();
}

}  // namespace agentbox::cell
