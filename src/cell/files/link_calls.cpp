#include "cell/files/link_calls.hpp"

#include <utility>

#include "cell/init/processes.hpp"

namespace agentbox::cell {
namespace {

constexpr std::size_t most_linking_threads = 256;

/// A thread that is still running after so long has gone on to other work.
constexpr auto longest_link_call = std::chrono::seconds{1};

}  // namespace

void LinkCalls::note(pid_t thread) {
    if (asked_at_.size() >= most_linking_threads) forget_finished();
    asked_at_[thread] = sys::Clock::now();
}

bool LinkCalls::take() {
    forget_finished();
    return std::exchange(has_finished_any_, false) || !asked_at_.empty();
}

/// Init is not told when a call returns, but a thread that has gone or gone to sleep is no longer in it.
void LinkCalls::forget_finished() {
    const auto finished = std::erase_if(asked_at_, [this](const auto& call) {
        const char state = ProcessStat{proc_, std::to_string(call.first)}.state();
        return state != 'D' && (state != 'R' || sys::Clock::now() - call.second > longest_link_call);
    });
    if (finished > 0) has_finished_any_ = true;
}

}  // namespace agentbox::cell
