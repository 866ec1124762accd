#include <agentbox/results.hpp>

#include <algorithm>

#include "host/scheduler/backend.hpp"
#include "host/scheduler/call_channel.hpp"

namespace agentbox {
namespace {

constexpr std::size_t usual_jobs_per_cell = 4;
constexpr std::size_t most_jobs_per_cell = 64;
constexpr ByteSize most_bytes_ahead = mebibytes(64);
constexpr Duration shortest_look = std::chrono::milliseconds{4};
constexpr Duration look_for_violations = std::chrono::milliseconds{20};

}  // namespace

Results::Results(std::function<std::optional<Call>()> start_next, std::function<bool()> has_job,
                 std::shared_ptr<host::ConcurrencyLimit> limit, std::stop_token stop)
    : start_next_{std::move(start_next)},
      has_job_{std::move(has_job)},
      limit_{std::move(limit)},
      stop_{std::move(stop)} {}

void Results::take_jobs(std::size_t until, bool may_wait) {
    if (stop_.stop_requested()) {
        jobs_ended_ = true;
        for (auto& call : calls_) call.cancel();
    }
    while (!jobs_ended_ && calls_.size() < until) {
        if (!(may_wait && calls_.empty()) && has_job_ && !has_job_()) return;
        if (auto call = start_next_()) {
            calls_.push_back(std::move(*call));
        } else {
            jobs_ended_ = true;
        }
    }
}

std::optional<Call> Results::next_call() {
    if (!limit_) return std::nullopt;
    take_jobs(limit_->most() * usual_jobs_per_cell, true);
    if (calls_.empty()) return std::nullopt;
    std::optional first{std::move(calls_.front())};
    calls_.pop_front();
    waiting_since_ = sys::Clock::now();
    return first;
}

Duration Results::look_ahead() {
    const auto most = limit_ ? limit_->most() * most_jobs_per_cell : 0;
    Duration longest = bounds::time;
    for (auto& call : calls_) {
        if (!call.on_violation_) continue;
        call.tell_violations();
        longest = look_for_violations;
    }
    if (jobs_ended_ || calls_.size() >= most) return longest;
    if (limit_->has_room()) {
        std::size_t bytes = 0;
        for (const auto& call : calls_) bytes += call.channel_->bytes_held();
        if (bytes < most_bytes_ahead.bytes)
            take_jobs(std::min(most, calls_.size() + (limit_->most() * usual_jobs_per_cell)), false);
    }
    return std::clamp<Duration>((sys::Clock::now() - waiting_since_) / 32, shortest_look, longest);
}

bool Results::wait_for(Duration time) {
    if (!awaited_) awaited_ = next_call();
    if (!awaited_) return true;
    Call& call = *awaited_;
    const auto ends_within = [&](Duration pause) {
        const std::stop_callback cancel_all{stop_, [&] {
                                                call.cancel();
                                                for (auto& later : calls_) later.cancel();
                                            }};
        return call.wait_for(pause);
    };
    const auto deadline = sys::Clock::now() + std::min(time, bounds::time);
    try {
        for (auto pause = shortest_look;; pause = look_ahead()) {
            const Duration left = deadline - sys::Clock::now();
            if (ends_within(std::min(pause, left))) return true;
            if (left <= Duration::zero()) return false;
        }
    } catch (...) {
        awaited_.reset();  // A callback's exception takes the place of this job's result.
        throw;
    }
}

std::optional<Result> Results::next() {
    while (!wait_for(Duration::max())) {
    }
    auto call = std::exchange(awaited_, std::nullopt);
    return call ? std::optional{call->wait()} : std::nullopt;
}

}  // namespace agentbox
