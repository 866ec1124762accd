#include "cli/signals.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace agentbox::cli {
namespace {

std::atomic<int> caught{0};  // NOLINT(*-avoid-non-const-global-variables)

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

}  // namespace agentbox::cli
