#include "helpers/proxy/connection_limit.hpp"

#include <array>
#include <utility>

namespace agentbox::egress {
namespace {

constexpr auto long_wait = std::chrono::seconds{2};

}  // namespace

void ConnectionLimit::Permit::take(const Cancellation& cancellation,
                                   const std::function<void()>& on_long_wait) {
    std::unique_lock lock{limit_.mutex_};
    if (is_granted_) return;
    if (limit_.free_ == 0 && !limit_.idle_.empty()) limit_.idle_.front()->hand_over();
    if (limit_.free_ > 0) {
        --limit_.free_;
        is_granted_ = true;
        return;
    }
    std::array turn{pollfd{granted_.emplace().fd(), POLLIN, 0}};
    limit_.waiting_.push_back(this);
    lock.unlock();
    if (cancellation.wait(turn, sys::Clock::now() + long_wait)) return;
    on_long_wait();
    cancellation.wait(turn);
}

void ConnectionLimit::Permit::keep_idle() {
    const std::lock_guard lock{limit_.mutex_};
    if (is_granted_ && server_ && limit_.waiting_.empty()) return limit_.idle_.push_back(this);
    hand_over();
}

void ConnectionLimit::Permit::resume() {
    const std::lock_guard lock{limit_.mutex_};
    limit_.idle_.remove(this);
}

void ConnectionLimit::Permit::release() {
    const std::lock_guard lock{limit_.mutex_};
    limit_.waiting_.remove(this);
    hand_over();
}

void ConnectionLimit::Permit::hand_over() {
    server_.reset();
    limit_.idle_.remove(this);
    if (!std::exchange(is_granted_, false)) return;
    if (limit_.waiting_.empty()) {
        ++limit_.free_;
        return;
    }
    Permit& next = *limit_.waiting_.front();
    limit_.waiting_.pop_front();
    next.is_granted_ = true;
    if (next.granted_) next.granted_->notify();
}

}  // namespace agentbox::egress
