#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>
#include <random>

#include "host/scheduler/backend.hpp"

namespace agentbox::host {

BackendStarter plan_backend(const Policy& policy, Isolation level, const Options& options,
                            const BackendUse& use = {});

/// Calls `attempt` for each of the policy's levels in turn, until it throws no HostError.
void try_each_level(const Policy& policy, const std::function<void(Isolation)>& attempt);

/// One backend, with its policy and tenant. Each call that uses the backend shares ownership of this.
class CachedBackend {
public:
    CachedBackend(Policy policy, std::optional<std::string> tenant,
                  std::shared_ptr<ConcurrencyLimit> tenant_limit)
        : policy{std::move(policy)}, tenant{std::move(tenant)}, tenant_limit{std::move(tenant_limit)} {}

    /// Starts the backend unless it is running. May be retried after it throws. With no `starter`, uses the
    /// first of the policy's levels that works.
    void start(const Policy& ceiling, const Options& options, const BackendStarter& starter = {});

    /// Whether `other` has started, and has the same policy for another tenant.
    [[nodiscard]] bool can_take_over(const CachedBackend& other) const;
    /// Takes its helpers, which is much quicker than starting any. No call may be using it.
    void take_over(CachedBackend& other);

    // Valid only after start().
    [[nodiscard]] const Backend& backend() const { return *backend_; }
    /// The fields that the audit log has in the start record of each of its calls.
    [[nodiscard]] const std::string& policy_fields() const { return policy_fields_; }

    // For the scheduler's thread.
    void count_spares(SpareBudget& budget) const;
    void watch(sys::PollSet& events, SpareBudget& budget);
    void shut();

    const Policy policy;
    const std::optional<std::string> tenant;  ///< Set only if the policy has a quota for the tenant.
    const std::shared_ptr<ConcurrencyLimit> tenant_limit;

private:
    std::mutex mutex_;
    std::atomic<bool> has_started_ = false;
    bool is_shut_ = false;
    std::unique_ptr<Backend> backend_;
    std::string policy_fields_;
};

/// The backend for a Sandbox's own policy, and those that tools, provisional agents and tenants have used
/// lately. Only a few are kept idle, so past that number a tenant takes over the helpers of an idle one.
class BackendCache {
public:
    /// Starts the Sandbox's own backend. The references must outlive it.
    BackendCache(const Policy& ceiling, const Options& options, const BackendStarter& own);

    // For any thread.
    [[nodiscard]] const std::shared_ptr<CachedBackend>& own() const { return own_; }
    /// Starts the backend if need be.
    std::shared_ptr<CachedBackend> get(const Policy& policy, const std::optional<std::string>& tenant);

    // For the scheduler's thread.
    /// Also ends the backends that have gone unused.
    void watch(sys::PollSet& events);
    void shut();

private:
    struct Entry {
        std::shared_ptr<CachedBackend> backend;
        sys::Clock::time_point last_used;
    };

    std::shared_ptr<CachedBackend> find_or_add(const Policy& policy,
                                               const std::optional<std::string>& tenant);
    void take_over_an_idle_one(CachedBackend& added);
    std::vector<std::list<Entry>::iterator> idle_entries();
    std::list<Entry> remove_unused();
    std::list<Entry>::iterator choose_from(const std::vector<std::list<Entry>::iterator>& entries);

    const Policy& ceiling_;
    const Options& options_;
    std::shared_ptr<CachedBackend> own_;
    std::mutex mutex_;
    std::list<Entry> others_;  ///< The most recently used is first.
    std::map<std::string, std::weak_ptr<ConcurrencyLimit>> tenant_limits_;
    std::size_t most_spares_;
    std::minstd_rand chance_{std::random_device{}()};
    bool is_shut_ = false;
};

}  // namespace agentbox::host
