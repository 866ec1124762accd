#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "base/protocol/alert_messages.hpp"

namespace agentbox::alerts {

/// Delivers incidents to one destination on a thread of its own, and tries again after a failure.
class DeliveryQueue {
public:
    /// Sends one incident. If it throws, it is tried again later.
    using Send = std::function<void(const protocol::Incident&)>;

    /// Called once for each incident. The error is empty if it was delivered.
    using OnFinished = std::function<void(const protocol::Incident&, int tries, const std::string& error)>;

    DeliveryQueue(Send send, OnFinished on_finished);
    DeliveryQueue(const DeliveryQueue&) = delete;
    DeliveryQueue& operator=(const DeliveryQueue&) = delete;
    DeliveryQueue(DeliveryQueue&&) = delete;
    DeliveryQueue& operator=(DeliveryQueue&&) = delete;

    /// Waits until every incident has been delivered or given up.
    ~DeliveryQueue();

    void post(protocol::Incident incident);

    /// Says that no more incidents will come. Those in the queue get one more minute.
    void close();

private:
    using Clock = std::chrono::steady_clock;

    struct Pending {
        protocol::Incident incident;
        int tries = 0;
        std::string error = "the host ended before its turn came";
    };

    std::optional<Pending> await_next();
    void try_to_deliver(Pending pending);

    Send send_;
    OnFinished on_finished_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::multimap<Clock::time_point, Pending> due_;
    std::optional<Clock::time_point> closing_time_;
    std::thread thread_;
};

}  // namespace agentbox::alerts
