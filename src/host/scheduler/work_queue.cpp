#include "host/scheduler/work_queue.hpp"

#include <atomic>
#include <utility>

#include "base/sys/errors.hpp"
#include "base/sys/process.hpp"

namespace agentbox::host {
namespace {

thread_local Completion* work_of_this_thread = nullptr;  // NOLINT(*-avoid-non-const-global-variables)

[[noreturn]] void throw_forked() {
    throw PolicyError{"this operation belongs to the process from before the fork; start another"};
}

}  // namespace

bool Completion::wait_for(Duration time) {
    require_own_process();
    const auto deadline = sys::Clock::now() + std::min<Duration>(time, std::chrono::days{365});
    std::unique_lock lock{mutex_};
    while (true) {
        if (!callbacks_.empty()) {
            const auto callback = std::move(callbacks_.front());
            callbacks_.pop_front();
            lock.unlock();
            callback();
            lock.lock();
        } else if (has_finished_ || sys::Clock::now() >= deadline) {
            return has_finished_;
        } else {
            changed_.wait_until(lock, deadline);
        }
    }
}

void Completion::on_progress(std::function<void()> wake) {
    require_own_process();
    const std::lock_guard lock{mutex_};
    wake_ = std::move(wake);
    if (has_finished_ || !callbacks_.empty()) notify();
}

void Completion::defer(std::function<void()> callback) {
    if (!is_awaited_) return callback();
    const std::lock_guard lock{mutex_};
    callbacks_.push_back(std::move(callback));
    notify();
}

void Completion::finish() {
    const std::lock_guard lock{mutex_};
    has_finished_ = true;
    notify();
}

void Completion::notify() {
    changed_.notify_all();
    if (wake_) wake_();
}

void Completion::require_own_process() const {
    if (::getpid() != process_) throw_forked();
}

void call_back(std::function<void()> callback) {
    work_of_this_thread != nullptr ? work_of_this_thread->defer(std::move(callback)) : callback();
}

/// The thread shares this, since its work may destroy the queue's owner.
struct WorkQueue::State {
    std::function<void()> after_each;
    std::mutex mutex{};
    std::deque<std::pair<std::function<void()>, std::shared_ptr<Completion>>> waiting{};
    std::unique_ptr<std::thread> thread{};
    bool is_serving = false;
    std::atomic<std::uint64_t> added = 0;
    std::atomic<std::uint64_t> done = 0;
};

WorkQueue::WorkQueue(std::function<void()> after_each)
    : state_{std::make_shared<State>(std::move(after_each))} {}

std::shared_ptr<Completion> WorkQueue::add(std::function<void()> work, bool is_awaited) {
    if (::getpid() != process_) throw_forked();
    auto completion = std::make_shared<Completion>(is_awaited);
    const std::lock_guard lock{state_->mutex};
    if (!state_->is_serving) {
        if (const auto ended = std::exchange(state_->thread, nullptr)) ended->join();
        state_->thread = std::make_unique<std::thread>(sys::as_host_error(
            [&] { return sys::thread_without_signals([state = state_] { serve(*state); }); }));
        state_->is_serving = true;
    }
    state_->waiting.emplace_back(std::move(work), completion);
    ++state_->added;
    return completion;
}

void WorkQueue::serve(State& state) {
    std::unique_lock lock{state.mutex};
    while (!state.waiting.empty()) {
        {
            auto [work, completion] = std::move(state.waiting.front());
            state.waiting.pop_front();
            lock.unlock();
            work_of_this_thread = completion.get();
            std::exchange(work, nullptr)();
            ++state.done;
            if (state.after_each) state.after_each();
            completion->finish();
        }
        lock.lock();
    }
    state.is_serving = false;
}

std::function<bool()> WorkQueue::done_so_far() const {
    const std::uint64_t added = state_->added;
    if (state_->done >= added || work_of_this_thread != nullptr) return {};
    return [state = state_, added] { return state->done >= added; };
}

void WorkQueue::finish() {
    // A fork has no such thread, and must not destroy the record of it.
    if (::getpid() != process_) return static_cast<void>(state_->thread.release());
    std::unique_lock lock{state_->mutex};
    const auto thread = std::exchange(state_->thread, nullptr);
    lock.unlock();
    if (thread) thread->get_id() == std::this_thread::get_id() ? thread->detach() : thread->join();
}

}  // namespace agentbox::host
