#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "host/scheduler/backend.hpp"

namespace agentbox::host {

/// With a `tenant`, the backend's cells are under that tenant's quota.
BackendStarter plan_backend(const Policy& policy, Isolation level, const Options& options,
                            const std::optional<std::string>& tenant = {});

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

    // Valid only after start().
    [[nodiscard]] const Backend& backend() const { return *backend_; }
    /// The fields that the audit log has in the start record of each of its calls.
    [[nodiscard]] const std::string& policy_fields() const { return policy_fields_; }

    // For the scheduler's thread.
    void watch(sys::PollSet& events);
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
/// lately.
class BackendCache {
public:
    /// Starts the Sandbox's own backend. The references must outlive it.
    BackendCache(const Policy& ceiling, const Options& options, const BackendStarter& own);

    // For any thread.
    [[nodiscard]] const std::shared_ptr<CachedBackend>& own() const { return own_; }
    /// Starts the backend if need be.
    std::shared_ptr<CachedBackend> get(Policy policy, const std::optional<std::string>& tenant);

    // For the scheduler's thread.
    /// Also ends the backends that have gone unused.
    void watch(sys::PollSet& events);
    void shut();

private:
    struct Entry {
        std::shared_ptr<CachedBackend> backend;
        sys::Clock::time_point last_used;
    };

    std::shared_ptr<CachedBackend> find_or_add(Policy policy, const std::optional<std::string>& tenant);

    const Policy& ceiling_;
    const Options& options_;
    std::shared_ptr<CachedBackend> own_;
    std::mutex mutex_;
    std::list<Entry> others_;  ///< The most recently used is first.
    std::map<std::string, std::weak_ptr<ConcurrencyLimit>> tenant_limits_;
    bool is_shut_ = false;
};

}  // namespace agentbox::host
