#include "cell/observe/tracer.hpp"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstddef>
#include <optional>
#include <thread>
#include <utility>

#include "base/sys/architecture.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "cell/init/processes.hpp"
#include "cell/init/streams.hpp"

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

/// The kernel drops an ignored signal, such as the usual SIGCHLD, unless its target is traced. Then the
/// signal ends a wait, or cuts a write short, and init must resume the call. This recognizes a wait with no
/// timeout that has failed with EINTR, and can simply be made again.
bool is_interrupted_wait(const SystemCall& call) {
    if (call.result != -EINTR) return false;
    const auto& arguments = call.arguments;
    if (call.number == sys::epoll_wait_call || call.number == SYS_epoll_pwait)
        return static_cast<int>(arguments[3]) <= 0;
    if (call.number == SYS_epoll_pwait2 || call.number == SYS_semtimedop) return arguments[3] == 0;
    return call.number == SYS_semop || (call.number == SYS_rt_sigtimedwait && arguments[2] == 0);
}

/// For a write that was cut short, returns the call that writes the next piece.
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

constexpr int most_stops_in_a_turn = 16;
constexpr auto longest_release = std::chrono::milliseconds{200};
constexpr auto recheck_time = std::chrono::milliseconds{200};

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
    if (trace_threads_of(thread) > 1) recheck_until_[thread] = sys::Clock::now() + recheck_time;
}

void Tracer::trace_new_worker(pid_t worker) {
    const auto deadline = sys::Clock::now() + std::chrono::seconds{2};
    while (!try_seize(worker) && errno == EPERM && sys::Clock::now() < deadline)
        std::this_thread::sleep_for(std::chrono::microseconds{100});
}

/// Returns how many were not traced before.
std::size_t Tracer::trace_threads_of(pid_t process) const {
    std::size_t total = 0;
    for (std::size_t found = 1; found > 0; total += found) {
        found = 0;
        for (const auto& thread : try_list_folder(proc_, sys::format("{}/task", process)))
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
    if (const auto found = single_steps_.find(thread);
        found != single_steps_.end() && found->second.held && !found->second.partial_write) {
        found->second.is_answered = true;
        ::ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr);  // It stands in for the signal.
    }
    std::erase_if(recheck_until_, [this](const auto& process) {
        trace_threads_of(process.first);
        return sys::Clock::now() > process.second;
    });
}

bool Tracer::try_interrupt(pid_t thread) {
    return ::ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr) == 0;
}

void Tracer::release(pid_t thread) {
    recheck_until_.clear();
    const auto deadline = sys::Clock::now() + longest_release;
    while (try_interrupt(thread) && sys::Clock::now() < deadline) {
        siginfo_t stop{};  // Deaths are left for `reap`.
        if (::waitid(P_PID, thread, &stop, WSTOPPED | WNOHANG | __WALL) != 0) return;
        if (stop.si_pid == 0) {
            std::this_thread::sleep_for(std::chrono::microseconds{100});
        } else if (const int status = W_STOPCODE(stop.si_status);
                   status >> 16 == 0 || single_steps_.contains(thread)) {  // NOLINT(*-signed-bitwise)
            on_stop(StoppedThread{thread}, status);
        } else {
            return StoppedThread{thread}.detach();
        }
    }
}

pid_t Tracer::reap(int& status, int flags) {
    for (int stops = 1;; ++stops) {
        const pid_t thread = ::waitpid(-1, &status, flags | __WALL);
        if (thread <= 0 || !WIFSTOPPED(status)) {
            single_steps_.erase(thread);
            recheck_until_.erase(thread);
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
    const bool is_stepping = single_steps_.contains(thread.id());
    if (event == PTRACE_EVENT_EXEC) {  // Its handlers are gone.
        single_steps_.erase(thread.id());
        thread.detach();
    } else if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
        thread.await_continuation();
    } else if (event != 0) {
        is_stepping ? thread.single_step() : thread.resume();
    } else {
        is_stepping ? on_signal_while_stepping(thread, signal) : on_signal(thread, signal);
    }
}

void Tracer::on_signal(const StoppedThread& thread, int signal) {
    auto call = thread.call();
    if (!call) return thread.resume(signal);
    if (call->result == restart::if_handler_asks) {
        if (plan_.find_notified(call->number, call->arguments) != nullptr && is_caught(thread.id(), signal))
            return begin_single_step(thread, {.held = thread.signal()});
    } else if (is_interrupted_wait(*call) && is_ignored(thread.id(), signal)) {
        call->result = restart::unless_handled;
        thread.set_call(*call);
    } else if ((raised_by_writes & only_signal(signal)) == 0 && rest_of_write(thread, *call)) {
        if (is_ignored(thread.id(), signal)) return continue_write(thread, {.partial_write = call});
        if (writes_an_output(thread.id(), *call) && is_caught(thread.id(), signal))
            return continue_write(thread, {.held = thread.signal(), .partial_write = call});
    }
    thread.resume(signal);
}

/// Writes to the call's outputs are always finished: unbuffered Python ignores a short count, as it safely
/// can with a file, and would lose the rest of a print.
bool Tracer::writes_an_output(pid_t thread, const SystemCall& call) const {
    return Streams::is_output(proc_, thread, static_cast<int>(call.arguments[0]));
}

/// Single-steps through the write of the next piece, or ends the stop if all is written.
void Tracer::continue_write(const StoppedThread& thread, const SingleStep& state) {
    auto rest = rest_of_write(thread, state.partial_write.value_or(SystemCall{}));
    if (!rest) return state.held ? thread.deliver(*state.held) : thread.resume();
    rest->result = restart::always;
    thread.set_call(*rest);
    begin_single_step(thread, state);
}

/// SIGTRAP is unblocked meanwhile, or the kernel would reset its handler to report the single step.
void Tracer::begin_single_step(const StoppedThread& thread, SingleStep state) {
    state.blocked = thread.blocked();
    thread.block((state.held ? ~SignalSet{0} : state.blocked) & ~only_signal(SIGTRAP));
    single_steps_[thread.id()] = state;
    thread.single_step();
}

Tracer::SingleStep Tracer::end_single_step(const StoppedThread& thread) {
    const SingleStep state = single_steps_.extract(thread.id()).mapped();
    thread.block(state.blocked);
    return state;
}

void Tracer::on_signal_while_stepping(const StoppedThread& thread, int signal) {
    const SingleStep& now = single_steps_.at(thread.id());
    const auto call = thread.call();
    // SIGSTOP cannot be blocked, so it may come while a signal is held, and withdraw the call again.
    if (now.held && signal != SIGTRAP) return thread.single_step(signal);
    const bool was_not_made = call && call->result == restart::if_handler_asks && !now.is_answered;
    if (now.held && was_not_made) return thread.single_step();

    SingleStep ended = end_single_step(thread);
    if (auto& write = ended.partial_write) {
        // The single step's SIGTRAP comes first, so any other signal came before the call was made.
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
