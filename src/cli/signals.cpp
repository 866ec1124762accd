#include "cli/signals.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace agentbox::cli {
namespace {

std::atomic<int> caught{0};  // NOLINT(*-avoid-non-const-global-variables)

}  // namespace

int caught_signal() {
    return caught;
}

void catch_signals() {
    struct sigaction tick{};  // It then ends any write that nobody is reading.
    tick.sa_handler = [](int) { ::alarm(1); };
    ::sigaction(SIGALRM, &tick, nullptr);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
        struct sigaction action{};
        if (::sigaction(signal, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) continue;
        action.sa_handler = [](int number) {
            caught = number;
            ::alarm(1);
        };
        action.sa_flags = static_cast<int>(SA_RESETHAND);
        ::sigaction(signal, &action, nullptr);
    }
}

}  // namespace agentbox::cli
