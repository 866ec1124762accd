#pragma once

#include <array>
#include <list>
#include <mutex>
#include <thread>

#include "base/sys/immovable.hpp"
#include "base/sys/poll_set.hpp"
#include "host/scheduler/backend_cache.hpp"

namespace agentbox::host {

/// One call, session or step, from when it is submitted until its caller has been answered.
class ScheduledCall {
public:
    /// `limit` is that of its map or its interpreter, or null.
    ScheduledCall(std::shared_ptr<CachedBackend> backend, std::unique_ptr<Execution> execution,
                  std::shared_ptr<CallChannel> caller, std::shared_ptr<ConcurrencyLimit> limit,
                  ViolationCollector violations);
    ~ScheduledCall();
    AGENTBOX_IMMOVABLE(ScheduledCall);

    [[nodiscard]] CallChannel& caller() const { return *caller_; }
    [[nodiscard]] bool is_step() const { return execution_->is_step(); }

    [[nodiscard]] bool may_begin() const;
    void begin();
    /// Does all that can be done without waiting. True once the caller has been answered.
    bool advance();
    void watch(sys::PollSet& events) { execution_->watch(events); }
    /// Answers the caller.
    void finish(Ending ending);

private:
    std::shared_ptr<CachedBackend> backend_;
    std::shared_ptr<CallChannel> caller_;
    ViolationCollector violations_;
    std::unique_ptr<Execution> execution_;                     ///< Refers to the three members above.
    std::array<std::shared_ptr<ConcurrencyLimit>, 2> limits_;  ///< Either may be null.
    bool has_begun_ = false;
};

/// The one thread that supervises all of a Sandbox's calls in this process. It never waits for any one of
/// them.
class Scheduler {
public:
    /// At most `most_cells` calls and sessions are active at once. When the thread ends, it shuts the
    /// backends and then calls `on_stopped`.
    Scheduler(BackendCache& backends, std::size_t most_cells, std::function<void()> on_stopped);
    ~Scheduler();
    AGENTBOX_IMMOVABLE(Scheduler);

    /// Notify this to make the scheduler's thread run another iteration.
    [[nodiscard]] const std::shared_ptr<const sys::Wakeup>& wakeup() const { return wakeup_; }

    /// Moves the calls out of the list. After request_stop(), takes none and returns false.
    bool add(std::list<ScheduledCall>& calls);
    [[nodiscard]] bool is_stopping();

    /// Has the thread cancel all calls, and end.
    void request_stop();
    void join();

private:
    void loop();
    bool run_iteration();
    bool begin_waiting_calls();
    bool begin_from(std::list<ScheduledCall>& waiting, std::size_t most_active);
    void end_all(const Ending& ending);

    BackendCache& backends_;
    std::size_t most_cells_;
    std::function<void()> on_stopped_;
    std::shared_ptr<const sys::Wakeup> wakeup_ = std::make_shared<sys::Wakeup>();

    std::mutex mutex_;
    std::list<ScheduledCall> arrived_;
    bool is_stopping_ = false;

    // Only the thread uses these three.
    std::list<ScheduledCall> waiting_;
    std::list<ScheduledCall> waiting_steps_;  ///< Steps need no new cell, so they have their own queue.
    std::list<ScheduledCall> active_;

    std::once_flag joined_;
    std::thread thread_;
};

}  // namespace agentbox::host
