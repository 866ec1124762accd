#include "base/sys/poll_set.hpp"

#include <algorithm>
#include <utility>

namespace agentbox::sys {
namespace {

constexpr std::size_t usual_most_watched = 16;

int poll_until(pollfd* descriptors, std::size_t count, std::optional<Clock::time_point> deadline) {
    const auto once = [&] {
        if (!deadline) return ::ppoll(descriptors, count, nullptr, nullptr);
        const auto left = std::max(std::chrono::nanoseconds{*deadline - Clock::now()}.count(), 0L);
        const timespec time{left / std::nano::den, left % std::nano::den};
        return ::ppoll(descriptors, count, &time, nullptr);
    };
    return check(retry(once), "wait for events");
}

}  // namespace

void PollSet::watch(int fd, int events, std::function<void()> on_ready) {
    if (fd < 0) return;
    descriptors_.reserve(usual_most_watched);
    handlers_.reserve(usual_most_watched);
    descriptors_.push_back({fd, static_cast<short>(events), 0});
    handlers_.push_back(std::move(on_ready));
}

void PollSet::wake_at(std::optional<Clock::time_point> time) {
    if (time && (!deadline_ || *time < *deadline_)) deadline_ = time;
}

void PollSet::wait() {
    auto descriptors = std::exchange(descriptors_, {});
    const auto handlers = std::exchange(handlers_, {});
    poll_until(descriptors.data(), descriptors.size(), std::exchange(deadline_, std::nullopt));
    for (std::size_t index = 0; index < descriptors.size(); ++index) {
        ready_events_ = descriptors[index].revents;
        if (ready_events_ != 0) handlers[index]();
    }
}

bool wait_for(int fd, int events, std::optional<Clock::duration> time) {
    pollfd descriptor{fd, static_cast<short>(events), 0};
    return poll_until(&descriptor, 1, time ? std::optional{Clock::now() + *time} : std::nullopt) > 0;
}

}  // namespace agentbox::sys
