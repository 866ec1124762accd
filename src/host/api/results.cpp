#include <agentbox/results.hpp>

#include <algorithm>

#include "host/scheduler/call_channel.hpp"
#include "host/scheduler/concurrency_limit.hpp"

namespace agentbox {
namespace {

constexpr std::size_t usual_jobs_per_cell = 4;
constexpr std::size_t most_jobs_per_cell = 64;
constexpr ByteSize most_bytes_ahead = mebibytes(64);
constexpr Duration shortest_look = std::chrono::milliseconds{4};
constexpr Duration look_for_violations = std::chrono::milliseconds{20};

}  // namespace

Results::Results(std::function<std::optional<Call>()> start_next, std::function<bool()> has_job,
                 std::shared_ptr<host::Lane> lane, std::stop_token stop)
    : start_next_{std::move(start_next)},
      has_job_{std::move(has_job)},
      lane_{std::move(lane)},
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
    if (!lane_) return std::nullopt;
    take_jobs(lane_->width() * usual_jobs_per_cell, true);
    if (calls_.empty()) return std::nullopt;
    std::optional first{std::move(calls_.front())};
    calls_.pop_front();
    waiting_since_ = sys::Clock::now();
    return first;
}

Duration Results::look_ahead() {
    const auto most = lane_ ? lane_->width() * most_jobs_per_cell : 0;
    Duration longest = bounds::time;
    for (auto& call : calls_) {
        if (!call.on_violation_) continue;
        call.tell_violations();
        longest = look_for_violations;
    }
    if (jobs_ended_ || calls_.size() >= most) return longest;
    if (lane_->has_room()) {
        std::size_t bytes = 0;
        for (const auto& call : calls_) bytes += call.exchange_->bytes_held();
        if (bytes < most_bytes_ahead.bytes)
            take_jobs(std::min(most, calls_.size() + (lane_->width() * usual_jobs_per_cell)), false);
    }
    return std::clamp<Duration>((sys::Clock::now() - waiting_since_) / 32, shortest_look, longest);
}

std::optional<Result> Results::next() {
    auto call = next_call();
    if (!call) return std::nullopt;
    const auto ends_within = [&](Duration time) {
        const std::stop_callback cancel_all{stop_, [&] {
                                                call->cancel();
                                                for (auto& later : calls_) later.cancel();
                                            }};
        return call->wait_for(time);
    };
    for (auto time = shortest_look; !ends_within(time);) time = look_ahead();
    return call->wait();
}

}  // namespace agentbox
