#include "helpers/proxy/connection_limit.hpp"

#include <array>
#include <utility>

namespace agentbox::egress {
namespace {

constexpr auto long_wait = std::chrono::seconds{2};

}  // namespace

void Slots::Claim::take(const Halt& halt, const std::function<void()>& on_long_wait) {
    std::unique_lock lock{slots_.mutex_};
    if (has_slot_) return;
    if (slots_.free_ == 0 && !slots_.idle_.empty()) slots_.idle_.front()->pass_on();
    if (slots_.free_ > 0) {
        --slots_.free_;
        has_slot_ = true;
        return;
    }
    std::array turn{pollfd{turn_.emplace().fd(), POLLIN, 0}};
    slots_.waiting_.push_back(this);
    lock.unlock();
    if (halt.wait(turn, sys::Clock::now() + long_wait)) return;
    on_long_wait();
    halt.wait(turn);
}

void Slots::Claim::keep_idle() {
    const std::lock_guard lock{slots_.mutex_};
    if (has_slot_ && server_ && slots_.waiting_.empty()) return slots_.idle_.push_back(this);
    pass_on();
}

void Slots::Claim::resume() {
    const std::lock_guard lock{slots_.mutex_};
    slots_.idle_.remove(this);
}

void Slots::Claim::give_up() {
    const std::lock_guard lock{slots_.mutex_};
    slots_.waiting_.remove(this);
    pass_on();
}

void Slots::Claim::pass_on() {
    server_.reset();
    slots_.idle_.remove(this);
    if (!std::exchange(has_slot_, false)) return;
    if (slots_.waiting_.empty()) {
        ++slots_.free_;
        return;
    }
    Claim& next = *slots_.waiting_.front();
    slots_.waiting_.pop_front();
    next.has_slot_ = true;
    if (next.turn_) next.turn_->notify();
}

}  // namespace agentbox::egress
