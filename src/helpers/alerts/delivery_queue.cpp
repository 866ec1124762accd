#include "helpers/alerts/delivery_queue.hpp"

#include <algorithm>

namespace agentbox::alerts {
namespace {

constexpr int most_tries = 12;  // Over about 17 minutes.
constexpr auto first_pause = std::chrono::milliseconds{500};
constexpr auto time_after_closing = std::chrono::minutes{1};
constexpr std::size_t most_waiting = 10'000;  // Critical incidents may queue up to twice this.

}  // namespace

Outbox::Outbox(Send send, Settle settle) : send_{std::move(send)}, settle_{std::move(settle)} {
    thread_ = std::thread{[this] {
        while (auto letter = await_letter()) try_to_deliver(std::move(*letter));
        for (const auto& [time, letter] : due_) settle_(letter.incident, letter.tries, letter.error);
    }};
}

Outbox::~Outbox() {
    close();
    thread_.join();
}

void Outbox::post(protocol::Incident incident) {
    std::unique_lock lock{mutex_};
    if (due_.size() >= most_waiting * (incident.is_critical ? 2 : 1)) {
        lock.unlock();
        return settle_(incident, 0, "too many incidents were waiting");
    }
    // Critical incidents go first.
    const auto time = incident.is_critical ? Clock::time_point{} : Clock::now();
    due_.emplace(time, Letter{std::move(incident)});
    changed_.notify_one();
}

void Outbox::close() {
    const std::lock_guard lock{mutex_};
    if (!closing_time_) closing_time_ = Clock::now() + time_after_closing;
    changed_.notify_one();
}

std::optional<Outbox::Letter> Outbox::await_letter() {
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

void Outbox::try_to_deliver(Letter letter) {
    ++letter.tries;
    try {
        send_(letter.incident);
        letter.error.clear();
    } catch (const std::exception& error) {
        letter.error = error.what();
    }
    if (letter.error.empty() || letter.tries == most_tries)
        return settle_(letter.incident, letter.tries, letter.error);
    const auto time = Clock::now() + (first_pause * (1 << (letter.tries - 1)));
    const std::lock_guard lock{mutex_};
    due_.emplace(time, std::move(letter));
}

}  // namespace agentbox::alerts
