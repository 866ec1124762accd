#include "c_api/operation.hpp"

#include <condition_variable>
#include <utility>

#include "c_api/handler.hpp"

namespace agentbox::c_api {

/// Tells the reader, and whatever watches for it, that there is something to look at.
class Operation::Progress {
public:
    void report() {
        const std::lock_guard lock{mutex_};
        is_reported_ = true;
        reported_.notify_all();
        if (wake_) wake_();
    }

    /// Takes a report. Returns false if none came in time.
    bool await(std::optional<std::chrono::steady_clock::time_point> deadline) {
        std::unique_lock lock{mutex_};
        const auto is_reported = [this] { return is_reported_; };
        if (!deadline) {
            reported_.wait(lock, is_reported);
        } else if (*deadline > std::chrono::steady_clock::now()) {
            reported_.wait_until(lock, *deadline, is_reported);
        }
        return std::exchange(is_reported_, false);
    }

    void on_report(std::function<void()> wake, bool is_due) {
        const std::lock_guard lock{mutex_};
        wake_ = std::move(wake);
        if (wake_ && (is_due || is_reported_)) wake_();
    }

private:
    std::mutex mutex_;
    std::condition_variable reported_;
    std::function<void()> wake_;
    bool is_reported_ = false;
};

Operation::Operation() : progress_{std::make_shared<Progress>()} {}
Operation::~Operation() = default;

/// Returns the ending that `part` gives or throws. Whatever fails after a cancellation is put down to that.
template <class Part>
std::optional<Operation::Ending> Operation::attempt(const Part& part) {
    try {
        return part();
    } catch (const FileError&) {
        return std::current_exception();
    } catch (...) {
        if (!is_cancelled_) return std::current_exception();
    }
    try {
        return when_cancelled();
    } catch (...) {
        return std::current_exception();
    }
}

void Operation::begin(const Executor& executor, std::function<Begun()> first_part) {
    if (!executor) return run_first_part(std::move(first_part));
    executor([self = shared_from_this(), part = std::move(first_part)]() mutable {
        self->run_first_part(std::exchange(part, nullptr));
    });
}

void Operation::run_first_part(std::function<Begun()> first_part) {
    if (has_begun_.exchange(true)) return;  // It was cancelled while it waited its turn.
    auto ending = attempt([&]() -> std::optional<Ending> {
        const ReplyCondition condition{[this] { return is_cancelled_.load(); }};
        Begun begun = first_part();
        first_part = nullptr;
        if (auto* value = std::get_if<Value>(&begun)) return std::move(*value);
        adopt(std::get<std::shared_ptr<Task>>(std::move(begun)));
        return std::nullopt;
    });
    first_part =
        nullptr;  // What it holds must be gone before the reader, who may then exit, hears of the end.
    if (!ending) return;
    end(std::move(*ending));
    progress_->report();
}

void Operation::adopt(std::shared_ptr<Task> task) {
    // First, because the reader may poll as soon as it has the Task.
    task->on_progress([progress = progress_] { progress->report(); });
    std::unique_lock lock{mutex_};
    task_ = task;
    const bool must_report = std::exchange(has_missed_progress_, false);
    lock.unlock();
    if (is_cancelled_) task->cancel();
    task.reset();
    if (must_report) progress_->report();
}

void Operation::fail(std::exception_ptr error) {
    has_begun_ = true;
    end(std::move(error));
    progress_->report();
}

void Operation::end(Ending ending) {
    std::shared_ptr<Task> ended;
    const std::lock_guard lock{mutex_};
    if (!ending_) ending_ = std::move(ending);
    ended.swap(task_);
}

bool Operation::has_ended() {
    const std::lock_guard lock{mutex_};
    return ending_.has_value();
}

void Operation::emit(Event event) {
    std::unique_lock lock{mutex_};
    events_.push_back(std::move(event));
    const bool is_from_the_reader = task_ && !is_handed_over_;
    lock.unlock();
    if (!is_from_the_reader) progress_->report();
}

Event Operation::next(std::optional<Duration> time) {
    const auto deadline = time ? std::optional{std::chrono::steady_clock::now() + *time} : std::nullopt;
    while (true) {
        {
            const std::lock_guard lock{mutex_};
            if (!events_.empty()) {
                Event event = std::move(events_.front());
                events_.pop_front();
                return event;
            }
            if (ending_) return {AGENTBOX_DONE};
        }
        if (!progress_->await(deadline)) return {};
        advance();
    }
}

void Operation::advance() {
    std::unique_lock lock{mutex_};
    if (!task_ || is_handed_over_) {
        has_missed_progress_ = true;
        return;
    }
    const auto task = task_;
    lock.unlock();
    auto ending = attempt([&]() -> std::optional<Ending> {
        if (task->poll_on) {
            hand_over(task->poll_on, [task]() -> std::optional<Ending> {
                return task->poll() ? std::optional{task->take()} : std::nullopt;
            });
        } else if (task->poll()) {
            if (!task->take_on) return task->take();
            hand_over(task->take_on, [task] { return task->take(); });
        }
        return std::nullopt;
    });
    if (ending) end(std::move(*ending));
}

void Operation::hand_over(const Executor& executor, std::function<std::optional<Ending>()> part) {
    {
        const std::lock_guard lock{mutex_};
        is_handed_over_ = true;
    }
    executor([self = shared_from_this(), part = std::move(part)]() mutable {
        auto ending = self->attempt(std::exchange(part, nullptr));
        if (ending) self->end(std::move(*ending));
        std::unique_lock lock{self->mutex_};
        self->is_handed_over_ = false;
        const bool must_report = std::exchange(self->has_missed_progress_, false) || ending;
        lock.unlock();
        if (must_report) self->progress_->report();
    });
}

Value Operation::finish() {
    while (next(std::nullopt).kind != AGENTBOX_DONE) {
    }
    const std::lock_guard lock{mutex_};
    Ending& ending = ending_.value();  // NOLINT(*-unchecked-optional-access): it is done
    if (const auto* error = std::get_if<std::exception_ptr>(&ending)) std::rethrow_exception(*error);
    return std::get<Value>(std::move(ending));
}

void Operation::cancel() {
    if (!is_cancellable_ || is_cancelled_.exchange(true)) return;
    if (!has_begun_.exchange(true)) {
        if (auto ending = attempt([this] { return when_cancelled(); })) end(std::move(*ending));
        return progress_->report();
    }
    std::unique_lock lock{mutex_};
    const auto task = task_;
    lock.unlock();
    if (task) task->cancel();
}

void Operation::on_progress(std::function<void()> wake) {
    std::unique_lock lock{mutex_};
    const bool is_due = ending_ || !events_.empty();
    lock.unlock();
    progress_->on_report(std::move(wake), is_due);
}

agentbox_operation* start_work(const std::function<std::function<Value()>()>& make_work) noexcept {
    return start_operation(
        [&](Operation& operation) { operation.begin(on(std::make_shared<Workers>()), make_work()); });
}

Value finish(agentbox_operation* handle) {
    if (handle == nullptr) throw HostError{"the operation is NULL; there was no memory to start it"};
    const std::unique_ptr<agentbox_operation, void (*)(agentbox_operation*)> owner{handle,
                                                                                   agentbox_operation_free};
    return handle->operation->finish();
}

}  // namespace agentbox::c_api
