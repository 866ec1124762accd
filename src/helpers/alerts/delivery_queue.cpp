#include "helpers/alerts/delivery_queue.hpp"

#include <algorithm>

namespace agentbox::alerts {
namespace {

constexpr int most_tries = 12;  // Over about 17 minutes.
constexpr auto first_pause = std::chrono::milliseconds{500};
constexpr auto time_after_closing = std::chrono::minutes{1};
constexpr std::size_t most_waiting = 10'000;  // Critical incidents may queue up to twice this.

}  // namespace

DeliveryQueue::DeliveryQueue(Send send, OnFinished on_finished)
    : send_{std::move(send)}, on_finished_{std::move(on_finished)} {
    thread_ = std::thread{[this] {
        while (auto pending = await_next()) try_to_deliver(std::move(*pending));
        for (const auto& [time, pending] : due_) on_finished_(pending.incident, pending.tries, pending.error);
    }};
}

DeliveryQueue::~DeliveryQueue() {
    close();
    thread_.join();
}

void DeliveryQueue::post(protocol::Incident incident) {
    std::unique_lock lock{mutex_};
    if (due_.size() >= most_waiting * (incident.is_critical ? 2 : 1)) {
        lock.unlock();
        return on_finished_(incident, 0, "too many incidents were waiting");
    }
    // Critical incidents go first.
    const auto time = incident.is_critical ? Clock::time_point{} : Clock::now();
    due_.emplace(time, Pending{std::move(incident)});
    changed_.notify_one();
}

void DeliveryQueue::close() {
    const std::lock_guard lock{mutex_};
    if (!closing_time_) closing_time_ = Clock::now() + time_after_closing;
    changed_.notify_one();
}

std::optional<DeliveryQueue::Pending> DeliveryQueue::await_next() {
    std::unique_lock lock{mutex_};
    while (true) {
        changed_.wait(lock, [this] { return closing_time_ || !due_.empty(); });
        if (due_.empty()) return std::nullopt;
        const auto next = due_.begin()->first;
        if (closing_time_ && std::max(next, Clock::now()) > *closing_time_) return std::nullopt;
        if (next <= Clock::now()) return std::move(due_.extract(due_.begin()).mapped());
        changed_.wait_until(lock, next);
    }
}

void DeliveryQueue::try_to_deliver(Pending pending) {
    ++pending.tries;
    try {
        send_(pending.incident);
        pending.error.clear();
    } catch (const std::exception& error) {
        pending.error = error.what();
    }
    if (pending.error.empty() || pending.tries == most_tries)
        return on_finished_(pending.incident, pending.tries, pending.error);
    const auto time = Clock::now() + (first_pause * (1 << (pending.tries - 1)));
    const std::lock_guard lock{mutex_};
    due_.emplace(time, std::move(pending));
}

}  // namespace agentbox::alerts
