#include <agentbox/pending.hpp>

#include <set>

#include "base/sys/errors.hpp"
#include "host/scheduler/work_queue.hpp"

namespace agentbox {
namespace {

template <class Value>
Value& unless_moved(const std::shared_ptr<Value>& value, const char* kind) {
    if (!value) throw PolicyError{sys::format("this {} has been moved from", kind)};
    return *value;
}

}  // namespace

bool PendingWork::wait_for(Duration time) {
    return unless_moved(completion_, "Pending").wait_for(time);
}

void PendingWork::on_progress(std::function<void()> wake) {
    unless_moved(completion_, "Pending").on_progress(std::move(wake));
}

struct Poller::State {
    sys::Wakeup wakeup;
    std::mutex mutex;
    std::set<std::uint64_t> tokens;
};

Poller::Poller() : state_{sys::as_host_error([] { return std::make_shared<State>(); })} {}

int Poller::descriptor() const {
    return unless_moved(state_, "Poller").wakeup.fd();
}

std::vector<std::uint64_t> Poller::take() {
    State& state = unless_moved(state_, "Poller");
    const std::lock_guard lock{state.mutex};
    state.wakeup.clear();
    const auto tokens = std::exchange(state.tokens, {});
    return {tokens.begin(), tokens.end()};
}

std::function<void()> Poller::waker(std::uint64_t token) const {
    unless_moved(state_, "Poller");
    return [state = state_, token] {
        const std::lock_guard lock{state->mutex};
        if (state->tokens.empty()) state->wakeup.notify();
        state->tokens.insert(token);
    };
}

}  // namespace agentbox
