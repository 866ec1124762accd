#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <optional>

namespace agentbox::cell {

/// Results that the kernel turns into a restart or EINTR before a program sees them (include/linux/errno.h).
namespace restart {
inline constexpr long if_handler_asks = -512;  ///< ERESTARTSYS
inline constexpr long always = -513;           ///< ERESTARTNOINTR
inline constexpr long unless_handled = -514;   ///< ERESTARTNOHAND
}  // namespace restart

struct SystemCall {
    int number = 0;
    std::array<std::uint64_t, 6> arguments{};
    long result = 0;
};

/// A set of signals, as ptrace and /proc have it.
using SignalSet = std::uint64_t;

constexpr SignalSet only_signal(int signal) {
    return signal < 1 || signal > 64 ? 0 : SignalSet{1} << static_cast<unsigned>(signal - 1);
}

/// A thread that init traces, at a stop. It may be killed at any moment, and then these do nothing.
class StoppedThread {
public:
    explicit StoppedThread(pid_t id) : id_{id} {}

    [[nodiscard]] pid_t id() const { return id_; }

    /// The system call that it is returning from, if any. On aarch64, only one that may be restarted.
    [[nodiscard]] std::optional<SystemCall> call() const;
    void set_call(const SystemCall& call) const;

    [[nodiscard]] SignalSet blocked() const;
    void block(SignalSet signals) const;

    /// The signal that it has stopped for.
    [[nodiscard]] siginfo_t signal() const;

    [[nodiscard]] std::optional<std::uint64_t> read_word(std::uint64_t address) const;

    // Each ends the stop. The signal that it stopped for is dropped, unless it is given here.
    void resume(int signal = 0) const;
    void deliver(const siginfo_t& signal) const;

    /// Runs one instruction, such as a restarted call, and stops again with SIGTRAP.
    void single_step(int signal = 0) const;

    /// Leaves it stopped for job control, until SIGCONT.
    void await_continuation() const;
    void detach() const;

private:
    pid_t id_;
};

}  // namespace agentbox::cell
