#include "cell/observe/stopped_thread.hpp"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

#include <algorithm>
#include <cerrno>
#include <tuple>

namespace agentbox::cell {
namespace {

std::optional<user_regs_struct> registers_of(pid_t thread) {
    user_regs_struct registers{};
    iovec place{&registers, sizeof registers};
    if (::ptrace(PTRACE_GETREGSET, thread, long{NT_PRSTATUS}, &place) != 0) return std::nullopt;
    return registers;
}

}  // namespace

#ifdef __x86_64__

std::optional<SystemCall> StoppedThread::call() const {
    const auto found = registers_of(id_);
    // A system call leaves its return address in rcx. If rip differs, a restart or a handler has begun.
    if (!found || static_cast<int>(found->orig_rax) < 0 || found->rip != found->rcx) return std::nullopt;
    return SystemCall{static_cast<int>(found->orig_rax),
                      {found->rdi, found->rsi, found->rdx, found->r10, found->r8, found->r9},
                      static_cast<long>(found->rax)};
}

void StoppedThread::set_call(const SystemCall& call) const {
    auto registers = registers_of(id_);
    if (!registers) return;
    auto& all = *registers;
    all.rip = all.rcx;  // This cancels a restart that the kernel has begun.
    all.orig_rax = call.number;
    all.rax = call.result;
    std::tie(all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9) = std::tuple_cat(call.arguments);
    iovec place{&all, sizeof all};
    ::ptrace(PTRACE_SETREGSET, id_, long{NT_PRSTATUS}, &place);
}

#else

/// Before the stop, aarch64 rewinds to a call that may be restarted, and forgets any other.
std::optional<SystemCall> StoppedThread::call() const {
    constexpr std::uint32_t call_instruction = 0xD4000001;  // svc #0
    const auto found = registers_of(id_);
    if (!found || static_cast<std::uint32_t>(read_word(found->pc).value_or(0)) != call_instruction)
        return std::nullopt;
    SystemCall call{.number = static_cast<int>(found->regs[8]), .result = restart::if_handler_asks};
    std::copy_n(std::begin(found->regs), call.arguments.size(), call.arguments.begin());
    return call;
}

/// Only calls that have finished are changed, and `call` never returns one of those here.
void StoppedThread::set_call(const SystemCall& /*call*/) const {}

#endif

SignalSet StoppedThread::blocked() const {
    SignalSet signals = 0;
    ::ptrace(PTRACE_GETSIGMASK, id_, sizeof signals, &signals);
    return signals;
}

void StoppedThread::block(SignalSet signals) const {
    ::ptrace(PTRACE_SETSIGMASK, id_, sizeof signals, &signals);
}

siginfo_t StoppedThread::signal() const {
    siginfo_t signal{};
    ::ptrace(PTRACE_GETSIGINFO, id_, nullptr, &signal);
    return signal;
}

std::optional<std::uint64_t> StoppedThread::read_word(std::uint64_t address) const {
    errno = 0;
    const long word = ::ptrace(PTRACE_PEEKDATA, id_, address, nullptr);
    return errno == 0 ? std::optional<std::uint64_t>{word} : std::nullopt;
}

void StoppedThread::resume(int signal) const {
    ::ptrace(PTRACE_CONT, id_, nullptr, long{signal});
}

void StoppedThread::deliver(const siginfo_t& signal) const {
    ::ptrace(PTRACE_SETSIGINFO, id_, nullptr, &signal);
    resume(signal.si_signo);
}

void StoppedThread::single_step(int signal) const {
    ::ptrace(PTRACE_SINGLESTEP, id_, nullptr, long{signal});
}

void StoppedThread::await_continuation() const {
    ::ptrace(PTRACE_LISTEN, id_, nullptr, nullptr);
}

void StoppedThread::detach() const {
    ::ptrace(PTRACE_DETACH, id_, nullptr, nullptr);
}

}  // namespace agentbox::cell
