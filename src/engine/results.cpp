#include <agentbox/results.hpp>

namespace agentbox {

Results::Results(std::function<std::optional<Call>()> start_next, std::size_t ahead, std::stop_token stop)
    : start_next_{std::move(start_next)}, ahead_{ahead}, stop_{std::move(stop)} {}

std::optional<Call> Results::next_call() {
    if (stop_.stop_requested()) {
        jobs_ended_ = true;
        for (auto& call : calls_) call.cancel();
    }
    while (!jobs_ended_ && calls_.size() < ahead_) {
        if (auto call = start_next_()) {
            calls_.push_back(std::move(*call));
        } else {
            jobs_ended_ = true;
        }
    }
    if (calls_.empty()) return std::nullopt;
    std::optional first{std::move(calls_.front())};
    calls_.pop_front();
    return first;
}

std::optional<Result> Results::next() {
    auto call = next_call();
    if (!call) return std::nullopt;
    const std::stop_callback cancel_the_rest{stop_, [this] {
                                                 for (auto& later : calls_) later.cancel();
                                             }};
    return call->wait(stop_);
}

}  // namespace agentbox
