#include "c_api/workers.hpp"

#include <algorithm>
#include <utility>

#include <agentbox/error.hpp>

#include "base/sys/process.hpp"

namespace agentbox::c_api {
namespace {

thread_local Workers* workers_of_this_thread = nullptr;  // NOLINT(*-avoid-non-const-global-variables)

}  // namespace

void Workers::post(std::function<void()> work) {
    const std::lock_guard lock{mutex_};
    queue_.push_back(std::move(work));
    if (add_thread_if_needed() || running_ > 0) return;
    queue_.pop_back();
    throw HostError{"cannot start a thread"};
}

bool Workers::add_thread_if_needed() {
    if (queue_.empty() || running_ >= std::max<std::size_t>(4, sys::usable_cores())) return true;
    try {
        sys::thread_without_signals([workers = shared_from_this()] { workers->serve(); }).detach();
    } catch (const std::exception&) {
        return false;
    }
    ++running_;
    return true;
}

void Workers::serve() {
    ::pthread_setname_np(::pthread_self(), "agentbox-work");
    workers_of_this_thread = this;
    std::unique_lock lock{mutex_};
    while (!queue_.empty()) {
        auto work = std::move(queue_.front());
        queue_.pop_front();
        lock.unlock();
        std::exchange(work, nullptr)();
        lock.lock();
    }
    --running_;
}

Workers::Waiting::Waiting() {
    if (workers_of_this_thread == nullptr) return;
    const std::lock_guard lock{workers_of_this_thread->mutex_};
    --workers_of_this_thread->running_;
    workers_of_this_thread->add_thread_if_needed();
}

Workers::Waiting::~Waiting() {
    if (workers_of_this_thread == nullptr) return;
    const std::lock_guard lock{workers_of_this_thread->mutex_};
    ++workers_of_this_thread->running_;
}

}  // namespace agentbox::c_api
