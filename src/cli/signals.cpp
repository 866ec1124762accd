#include "cli/signals.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>

namespace agentbox::cli {
namespace {

std::atomic<int> caught{0};  // NOLINT(*-avoid-non-const-global-variables)

std::atomic<std::uint32_t> noticed{0};  // NOLINT(*-avoid-non-const-global-variables): a bit for each signal.

std::uint32_t bit_for(int signal) {
    return 1U << static_cast<unsigned>(signal);
}

void record_instead_of_dying(int signal, bool only_once) {
    struct sigaction action{};
    if (::sigaction(signal, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) return;
    action.sa_handler = [](int number) {
        int none = 0;
        caught.compare_exchange_strong(none, number);
        ::alarm(1);
    };
    action.sa_flags = only_once ? static_cast<int>(SA_RESETHAND) : 0;
    ::sigaction(signal, &action, nullptr);
}

}  // namespace

int caught_signal() {
    return caught;
}

void catch_signals() {
    struct sigaction tick{};  // After a signal, a repeating alarm interrupts any blocked write.
    tick.sa_handler = [](int) { ::alarm(1); };
    ::sigaction(SIGALRM, &tick, nullptr);
    for (const int signal : {SIGINT, SIGTERM}) record_instead_of_dying(signal, true);
    record_instead_of_dying(SIGHUP, false);  // A terminal that closes sends one, and its shell another.
}

void catch_broken_pipes() {
    record_instead_of_dying(SIGPIPE, false);
}

TerminalSignals::TerminalSignals() {
    for (const int signal : {SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGABRT, SIGXCPU, SIGXFSZ, SIGVTALRM,
                             SIGPROF, SIGIO, SIGPWR}) {
        ::sigaction(signal, nullptr, &before_[signal]);
        record_instead_of_dying(signal, false);
    }
    struct sigaction action{};
    action.sa_handler = [](int number) { noticed |= bit_for(number); };
    action.sa_flags = SA_RESTART;
    for (const int signal : {SIGCONT, SIGTSTP, SIGWINCH}) ::sigaction(signal, &action, &before_[signal]);
    action.sa_handler = SIG_IGN;  // In a shell's background, reading the terminal then fails.
    ::sigaction(SIGTTIN, &action, &before_[SIGTTIN]);
}

TerminalSignals::~TerminalSignals() {
    for (const auto& [signal, action] : before_) ::sigaction(signal, &action, nullptr);
}

bool TerminalSignals::take(int signal) {
    return (noticed.fetch_and(~bit_for(signal)) & bit_for(signal)) != 0;
}

void TerminalSignals::suspend() {
    struct sigaction stop{};
    struct sigaction notice{};
    stop.sa_handler = SIG_DFL;
    ::sigaction(SIGTSTP, &stop, &notice);
    ::kill(0, SIGTSTP);
    ::sigaction(SIGTSTP, &notice, nullptr);
}

}  // namespace agentbox::cli
