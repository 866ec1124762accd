#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include <agentbox/pending.hpp>

#include "base/sys/immovable.hpp"
#include "base/sys/poll_set.hpp"

namespace agentbox::host {

/// Passes the end of queued work, and the callbacks that it has for the caller, to the thread that waits.
class Completion {
public:
    /// If nobody will wait, the callbacks run at once, on the thread of the work.
    explicit Completion(bool is_awaited) : is_awaited_{is_awaited} {}

    bool wait_for(Duration time);
    void on_progress(std::function<void()> wake);

    void defer(std::function<void()> callback);
    void finish();

private:
    void notify();
    void require_own_process() const;

    bool is_awaited_;
    pid_t process_ = ::getpid();
    std::mutex mutex_;
    std::condition_variable changed_;
    std::function<void()> wake_;
    std::deque<std::function<void()>> callbacks_;
    bool has_finished_ = false;
};

/// Runs a function of the caller's: at once, or from queued work, on the thread that waits for that work.
void call_back(std::function<void()> callback);

/// Runs work that blocks, in order, on a thread that exists only while there is some.
class WorkQueue {
public:
    /// `after_each` runs on that thread.
    explicit WorkQueue(std::function<void()> after_each = {});
    ~WorkQueue() { finish(); }
    AGENTBOX_IMMOVABLE(WorkQueue);

    template <class Work>
    auto start(Work work) {
        using Value = decltype(work());
        auto task = std::make_shared<std::packaged_task<Value()>>(std::move(work));
        auto value = task->get_future();
        auto completion = add([task = std::move(task)] { (*task)(); }, true);
        return Pending<Value>{std::move(completion), std::move(value)};
    }

    /// For work that reports its own end, and throws nothing. Its callbacks run on the queue's thread.
    void post(std::function<void()> work) { add(std::move(work), false); }

    /// Returns a test of whether the work that has been queued so far is done. It is empty if there is
    /// nothing to wait for, or if that work is itself the caller.
    [[nodiscard]] std::function<bool()> done_so_far() const;

    /// Waits for all the work.
    void finish();

private:
    struct State;

    std::shared_ptr<Completion> add(std::function<void()> work, bool is_awaited);
    static void serve(State& state);

    pid_t process_ = ::getpid();
    std::shared_ptr<State> state_;
};

}  // namespace agentbox::host
