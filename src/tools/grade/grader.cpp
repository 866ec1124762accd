#include <algorithm>
#include <deque>
#include <list>
#include <thread>

#include <agentbox/grade.hpp>
#include <agentbox/sandbox.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/process.hpp"
#include "model/job/checks.hpp"
#include "model/schema/enum_names.hpp"
#include "tools/grade/grading.hpp"

namespace agentbox {
namespace grading {

/// A worker keeps to one answer, since all its cases wait for one compiler. Only when no answer is waiting
/// does it help with another worker's.
class WorkerPool {
public:
    WorkerPool(std::shared_ptr<host::Dispatcher> dispatcher, std::size_t most)
        : dispatcher_{std::move(dispatcher)}, most_{most} {}
    AGENTBOX_IMMOVABLE(WorkerPool);

    ~WorkerPool() {
        std::unique_lock lock{mutex_};
        is_closing_ = true;
        for (const auto* list : {&waiting_, &begun_}) {
            for (const auto& grading : *list) grading->cancel();
        }
        lock.unlock();
        changed_.notify_all();
        for (auto& worker : workers_) worker.join();
    }

    [[nodiscard]] const std::shared_ptr<host::Dispatcher>& dispatcher() const { return dispatcher_; }
    [[nodiscard]] std::size_t most() const { return most_; }

    void add(std::shared_ptr<Grading> grading) {
        if (!dispatcher_->in_own_process())
            throw PolicyError{"this Grader belongs to the process from before the fork; make another"};
        const std::lock_guard lock{mutex_};
        call_workers(waiting_.size() + 1);
        waiting_.push_back(std::move(grading));
    }

private:
    /// Needs the lock. Throws only if there would be no worker at all.
    void call_workers(std::size_t wanted) {
        changed_.notify_all();
        if (is_closing_) return;
        try {
            for (auto free = idle_; free < wanted && workers_.size() < most_; ++free)
                workers_.push_back(sys::thread_without_signals([this] { work(); }));
        } catch (const std::system_error& error) {
            if (workers_.empty()) throw HostError{error.what()};
        }
    }

    void work() {
        ::pthread_setname_np(::pthread_self(), "agentbox-grade");
        std::unique_lock lock{mutex_};
        while (!is_closing_) {
            begun_.remove_if([](const auto& each) { return each->wait_for(Duration::zero()); });
            const bool is_new = !waiting_.empty();
            if (is_new) begun_.splice(begun_.end(), waiting_, waiting_.begin());
            const auto found =
                is_new ? std::prev(begun_.end()) : std::ranges::find_if(begun_, &Grading::cases_left);
            if (found == begun_.end()) {
                ++idle_;
                changed_.wait(lock);
                --idle_;
                continue;
            }
            // NOLINTNEXTLINE(*-copy-initialization): the list may change once the lock is released.
            const auto grading = *found;
            lock.unlock();
            if (is_new) grading->prepare();
            if (const auto left = grading->cases_left(); is_new && left > 1) {
                const std::lock_guard held{mutex_};
                call_workers(left - 1);
            }
            while (grading->run_next_case()) {
            }
            lock.lock();
        }
    }

    std::shared_ptr<host::Dispatcher> dispatcher_;
    std::size_t most_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::list<std::shared_ptr<Grading>> waiting_;
    std::list<std::shared_ptr<Grading>> begun_;
    std::vector<std::thread> workers_;
    std::size_t idle_ = 0;
    bool is_closing_ = false;
};

}  // namespace grading

namespace {

template <class Value>
Value& unless_moved_from(const std::shared_ptr<Value>& value, const char* kind) {
    if (!value) throw PolicyError{sys::format("this {} has been moved from", kind)};
    return *value;
}

}  // namespace

std::string_view to_string(Verdict verdict) {
    return schema::name_of(verdict);
}

PendingGrade& PendingGrade::operator=(PendingGrade&& other) noexcept {
    if (this == &other) return *this;
    cancel();
    grading_ = std::move(other.grading_);
    return *this;
}

PendingGrade::~PendingGrade() {
    cancel();
}

Grade PendingGrade::wait(const std::stop_token& stop) {
    const std::stop_callback cancel_on_stop{stop, [this] { cancel(); }};
    while (!wait_for(bounds::time)) {
    }
    return grading_->take_grade();
}

bool PendingGrade::wait_for(Duration time) {
    return unless_moved_from(grading_, "PendingGrade").wait_for(time);
}

void PendingGrade::cancel() {
    if (grading_) grading_->cancel();
}

void PendingGrade::on_progress(std::function<void()> wake) {
    unless_moved_from(grading_, "PendingGrade").on_progress(std::move(wake));
}

Grader::Grader(Sandbox& box, std::optional<std::size_t> parallel) {
    const auto most = jobs::checked_parallel(parallel);
    // A fork has none of the threads, so it leaks the pool.
    const auto destroy = [](const grading::WorkerPool* pool) {
        if (pool->dispatcher()->in_own_process()) delete pool;
    };
    pool_ = {new grading::WorkerPool{box.shared_dispatcher(), most}, destroy};
}

PendingGrade Grader::start(std::string answer, std::string tests, GradeOptions options) {
    auto& pool = unless_moved_from(pool_, "Grader");
    auto grading = std::make_shared<grading::Grading>(pool.dispatcher(), std::move(answer), std::move(tests),
                                                      std::move(options));
    pool.add(grading);
    return PendingGrade{std::move(grading)};
}

std::size_t Grader::parallel() const {
    return unless_moved_from(pool_, "Grader").most();
}

Grade Sandbox::grade(std::string answer, std::string tests, GradeOptions options,
                     const std::stop_token& stop) {
    Grader grader{*this};
    return grader.start(std::move(answer), std::move(tests), std::move(options)).wait(stop);
}

}  // namespace agentbox
