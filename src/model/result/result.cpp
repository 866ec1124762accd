#include <algorithm>
#include <csignal>
#include <cstring>

#include <agentbox/error.hpp>
#include <agentbox/result.hpp>

#include "base/sys/check.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox {
namespace {

constexpr std::size_t stderr_in_error = 2000;

/// A session's own clocks end it, and its steps, with the same outcome as a timeout.
std::string timeout_summary(const std::vector<Violation>& violations) {
    for (const auto& each : violations) {
        if (each.kind != Violation::Kind::limit) continue;
        if (each.target == "limits.session_idle") return "was left unused for too long (limits.session_idle)";
        if (each.target == "limits.session_lifetime")
            return "ran past its session's time limit (limits.session_lifetime)";
    }
    return "ran past its time limit (limits.timeout)";
}

}  // namespace

int Result::exit_status() const {
    switch (outcome) {
        case Outcome::exited:
            return exit_code.value_or(0);
        case Outcome::signaled:
            return 128 + signal.value_or(0);
        case Outcome::timeout:
        case Outcome::cpu_limit:
            return 124;
        case Outcome::out_of_memory:
        case Outcome::cancelled:
            return 128 + SIGKILL;
        case Outcome::not_started:
            return start_errno == ENOENT ? 127 : 126;
        case Outcome::stopped:
        case Outcome::blocked:
            return 126;
        default:
            return 1;
    }
}

std::string Result::summary() const {
    switch (outcome) {
        case Outcome::exited:
            return sys::format("exited with {}", exit_code.value_or(0));
        case Outcome::signaled: {
            const char* name = ::sigabbrev_np(signal.value_or(0));
            return sys::format("was killed by signal {}{}", signal.value_or(0),
                               name == nullptr ? "" : sys::format(" (SIG{})", name));
        }
        case Outcome::timeout:
            return timeout_summary(violations);
        case Outcome::cpu_limit:
            return "used up its CPU time (limits.cpu_time)";
        case Outcome::out_of_memory:
            return "ran out of memory (limits.memory)";
        case Outcome::compile_error:
            return "did not compile";
        case Outcome::not_started:
            return sys::format("could not be started: {}", sys::error_text(start_errno.value_or(0)));
        case Outcome::stopped:
            return "was stopped at a violation (observe.stop_on)";
        case Outcome::blocked:
            return "was blocked before it ran";
        default:
            return "was cancelled";
    }
}

void Result::check() const {
    if (ok()) return;
    std::string message = "the program " + summary();
    const auto tail = std::string_view{err}.substr(err.size() - std::min(err.size(), stderr_in_error));
    for (const auto line : sys::split(tail, "\n")) message += "\n  " + printable(line);
    throw RunError{message};
}

std::string printable(std::string_view bytes) {
    return sys::escape_controls(bytes);
}

}  // namespace agentbox
