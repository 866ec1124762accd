#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <variant>

#include "c_api/errors.hpp"
#include "c_api/value.hpp"
#include "c_api/workers.hpp"

namespace agentbox::c_api {

/// Where work runs: it is handed work that throws nothing. An empty one stands for the caller's thread.
using Executor = std::function<void(std::function<void()>)>;

inline Executor on(std::shared_ptr<Workers> workers) {
    return [workers = std::move(workers)](std::function<void()> work) { workers->post(std::move(work)); };
}

/// Something under way in the library, such as a Call, which tells when it is worth polling.
class Task {
public:
    Task() = default;
    virtual ~Task() = default;
    AGENTBOX_IMMOVABLE(Task);

    virtual void on_progress(std::function<void()> wake) = 0;
    /// Returns true once it has ended.
    virtual bool poll() = 0;
    virtual Value take() = 0;
    virtual void cancel() = 0;

    /// Where these two run, if they may take long. By default, on the thread that reads the operation.
    Executor poll_on;
    Executor take_on;
};

/// A Task for one of the library's Pending classes.
template <class Waited>
class PendingTask : public Task {
public:
    PendingTask(Waited waited, std::function<Value(Waited&)> take)
        : waited_{std::move(waited)}, take_{std::move(take)} {}

    void on_progress(std::function<void()> wake) override { waited_.on_progress(std::move(wake)); }
    bool poll() override { return waited_.wait_for(Duration::zero()); }
    Value take() override { return take_(waited_); }
    void cancel() override { waited_.cancel(); }

private:
    Waited waited_;
    std::function<Value(Waited&)> take_;
};

struct Event {
    int kind = AGENTBOX_NOTHING;
    std::optional<Value> value{};
};

/// Work that never blocks its reader. It has a first part, which may run elsewhere and gives either the value
/// or a Task. The reader's calls of next() then poll that Task, so output waits until it is wanted.
class Operation : public std::enable_shared_from_this<Operation> {
public:
    using Begun = std::variant<Value, std::shared_ptr<Task>>;

    Operation();
    virtual ~Operation();
    AGENTBOX_IMMOVABLE(Operation);

    void begin(const Executor& executor, std::function<Begun()> first_part);
    void fail(std::exception_ptr error);

    Event next(std::optional<Duration> time);
    /// Waits for the end, and throws the operation's error.
    Value finish();
    void cancel();
    void ignore_cancellation() { is_cancellable_ = false; }

    /// `wake` is not called again once it has been replaced.
    void on_progress(std::function<void()> wake);

protected:
    void emit(Event event);
    [[nodiscard]] bool has_ended();

    /// What a cancellation ends in.
    virtual Value when_cancelled() { throw Cancelled{}; }

private:
    class Progress;
    using Ending = std::variant<Value, std::exception_ptr>;

    template <class Part>
    std::optional<Ending> attempt(const Part& part);
    void run_first_part(std::function<Begun()> first_part);
    void adopt(std::shared_ptr<Task> task);
    void advance();
    void hand_over(const Executor& executor, std::function<std::optional<Ending>()> part);
    void end(Ending ending);

    std::shared_ptr<Progress> progress_;  ///< The library's threads hold this, and never the Operation.
    std::atomic<bool> is_cancellable_ = true;
    std::atomic<bool> is_cancelled_ = false;
    std::atomic<bool> has_begun_ = false;

    std::mutex mutex_;  ///< Never held while the Task is used, since that takes the library's locks.
    std::shared_ptr<Task> task_;
    std::deque<Event> events_;
    std::optional<Ending> ending_;
    bool is_handed_over_ = false;  ///< Another thread is polling or taking.
    bool has_missed_progress_ = false;
};

/// Returns the handle of a new operation, which has ended with the error if `start` throws one. It is null
/// only if there is no memory.
template <class Kind = Operation, class Start>
agentbox_operation* start_operation(Start start) noexcept;

/// An operation that runs `work` on a thread of its own.
agentbox_operation* start_work(const std::function<std::function<Value()>()>& make_work) noexcept;

/// Waits for the operation and frees it.
Value finish(agentbox_operation* handle);

}  // namespace agentbox::c_api

struct agentbox_operation {
    std::shared_ptr<agentbox::c_api::Operation> operation;
};

template <class Kind, class Start>
agentbox_operation* agentbox::c_api::start_operation(Start start) noexcept try {
    const auto operation = std::make_shared<Kind>();
    auto handle = std::make_unique<agentbox_operation>(agentbox_operation{operation});
    try {
        start(*operation);
    } catch (...) {
        operation->fail(std::current_exception());
    }
    return handle.release();
} catch (const std::exception&) {
    return nullptr;
}
