#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/sandbox.hpp>

#include "base/sys/immovable.hpp"
#include "base/sys/poll_set.hpp"
#include "host/scheduler/call_channel.hpp"
#include "host/scheduler/spare_budget.hpp"
#include "host/scheduler/violation_collector.hpp"
#include "model/job/checks.hpp"

namespace agentbox::host {

/// Bounds how many calls run at once: those of one map, of one tenant, or in one session's interpreter.
class ConcurrencyLimit {
public:
    explicit ConcurrencyLimit(std::size_t most) : most_{most} {}

    [[nodiscard]] std::size_t most() const { return most_; }
    [[nodiscard]] bool has_room() const { return running_ < most_; }

    // For the scheduler's thread.
    void enter() { ++running_; }
    void leave() { --running_; }

private:
    std::size_t most_;
    std::atomic<std::size_t> running_ = 0;
};

// The interface between the scheduler and where code runs. host/local and host/remote implement it.

class CompilationCache;
class SessionState;

/// A call, session or step that has been checked and planned. The scheduler drives it to its result.
class Execution {
public:
    explicit Execution(jobs::CheckedJob checked) : job{std::move(checked)} {}
    virtual ~Execution() = default;
    AGENTBOX_IMMOVABLE(Execution);

    /// A step runs in its session's cell, so it needs no cell or turn of its own.
    [[nodiscard]] virtual bool is_step() const = 0;

    // On the caller's thread.

    /// Does the preparation that a blocked call must skip, such as fetching secrets. Only for single calls.
    /// `compilations` is null outside a map. The returned function, if any, completes the result.
    virtual std::function<void(Result&)> prepare_to_run(const Job& /*job*/,
                                                        CompilationCache* /*compilations*/) {
        return {};
    }

    /// Has the compiler run as it would in `other`, which is the same job under a policy with more memory.
    virtual void compile_as(Execution& /*other*/, const std::shared_ptr<const void>& /*its_backend*/) {}

    /// Values to keep out of the call's audit records.
    [[nodiscard]] virtual std::vector<std::string> secret_values() const { return {}; }

    // On the scheduler's thread.

    [[nodiscard]] virtual bool may_begin() const { return true; }
    /// The references must outlive it.
    virtual void begin(CallChannel& caller, ViolationCollector& violations) = 0;
    /// Does all that can be done without waiting, and returns the result once there is one.
    virtual std::optional<Result> advance() = 0;
    virtual void watch(sys::PollSet& events) = 0;
    /// Called before the caller is answered, even if begin() never was.
    virtual void end(const Ending& ending) = 0;

    const jobs::CheckedJob job;
    std::function<bool()> has_its_turn{};  ///< If set, it may not begin until this is true.
};

struct PreparedSession {
    std::shared_ptr<SessionState> state;
    std::unique_ptr<Execution> own_call;  ///< The call that lasts as long as the session.
};

/// Runs the calls of one policy, for one tenant at a time. Construction fails if the backend cannot work.
class Backend {
public:
    Backend() = default;
    virtual ~Backend() = default;
    AGENTBOX_IMMOVABLE(Backend);

    // On any thread. These throw PolicyError or HostError, and what they return must not outlive the backend.

    /// Moves the files and expected output out of the job.
    [[nodiscard]] virtual std::unique_ptr<Execution> prepare_call(Job& job) const = 0;
    /// `job` has the session's inputs, variables and names, and its overlay's path is made absolute.
    /// `tools` are the names of the functions that its Python gets.
    [[nodiscard]] virtual PreparedSession prepare_session(Job& job,
                                                          const std::vector<std::string>& tools) const = 0;
    /// Refuses a job whose own paths would show something that this backend's policy keeps secret.
    virtual void check_paths(const Job& job) const = 0;

    /// The parts of the policy that this backend cannot fully provide.
    [[nodiscard]] virtual const std::vector<std::string>& warnings() const = 0;

    /// Makes it serve another tenant with the same quota. No call may be using it.
    virtual void change_tenant(const std::string& /*tenant*/) {}

    // On the scheduler's thread.

    virtual void count_spares(SpareBudget& /*budget*/) const {}
    virtual void watch(sys::PollSet& events, SpareBudget& budget) = 0;
    /// Ends its helper processes.
    virtual void shut() = 0;
};

/// Whom a backend is started for.
struct BackendUse {
    bool is_for_ceiling = true;           ///< If so, spares are built before its first call.
    std::optional<std::string> tenant{};  ///< If set, its cells are under that tenant's quota.
};

/// A backend that has been planned but not started. After a fork, the child starts another from the same
/// plan.
using BackendStarter = std::function<std::unique_ptr<Backend>(const Policy& ceiling, const Options& options)>;

}  // namespace agentbox::host
