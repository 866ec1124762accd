#pragma once

#include <chrono>
#include <optional>
#include <thread>

#include <agentbox/call.hpp>

namespace agentbox::cli {

/// Ends a call with a signal first, so that an editor can save its text and git can remove its locks.
class GentleStop {
public:
    /// Sends the signal the first time. Call it again and again: it cancels the call once the time is up.
    void advance(Call& call, int signal) {
        if (!deadline_) {
            deadline_ = Clock::now() + time_to_end;
            call.signal(signal);
        }
        if (Clock::now() >= *deadline_) call.cancel();
    }

    /// Returns when the time is up, or at once if no signal was sent.
    void await_deadline() const {
        if (deadline_) std::this_thread::sleep_until(*deadline_);
    }

    [[nodiscard]] bool has_begun() const { return deadline_.has_value(); }

private:
    using Clock = std::chrono::steady_clock;
    static constexpr auto time_to_end = std::chrono::seconds{2};

    std::optional<Clock::time_point> deadline_;
};

}  // namespace agentbox::cli
