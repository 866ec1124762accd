#include "host/scheduler/backend_cache.hpp"

#include <algorithm>

#include "base/sys/errors.hpp"
#include "host/local/local_backend.hpp"
#include "host/remote/remote_backend.hpp"
#include "host/scheduler/audit_record_builder.hpp"
#include "model/policy/narrowing.hpp"

namespace agentbox::host {
namespace {

constexpr auto longest_idle = std::chrono::minutes{2};
constexpr std::size_t most_idle = 16;

}  // namespace

BackendStarter plan_backend(const Policy& policy, Isolation level, const Options& options,
                            const std::optional<std::string>& tenant) {
    return level == Isolation::remote ? plan_remote_backend(policy, options)
                                      : plan_local_backend(policy, level, options, tenant);
}

void try_each_level(const Policy& policy, const std::function<void(Isolation)>& attempt) {
    std::string refusals;
    for (const auto level : policy.isolation) try {
            return sys::as_host_error([&] { attempt(level); });
        } catch (const HostError& error) {
            refusals += policy.isolation.size() == 1
                            ? error.what()
                            : sys::format("\n{}: {}", to_string(level), error.what());
        }
    if (policy.isolation.size() > 1) refusals.insert(0, "this host can do none of the policy's levels.");
    if (const auto factors = policy::risk_factors(policy); !factors.empty())
        refusals += sys::format("\n  The risk ({}) allows no weaker level than risk.isolation gives it.",
                                sys::joined(factors, ", "));
    throw HostError{refusals};
}

void CachedBackend::start(const Policy& ceiling, const Options& options, const BackendStarter& starter) {
    if (has_started_) return;
    const std::lock_guard lock{mutex_};
    if (is_shut_) sys::throw_closed();
    if (has_started_) return;
    if (!options.audit_log.path.empty()) policy_fields_ = describe_policy_for_log(policy, ceiling, options);
    if (starter) {
        backend_ = starter(ceiling, options);
    } else {
        try_each_level(policy, [&](Isolation level) {
            backend_ = plan_backend(policy, level, options, tenant)(ceiling, options);
        });
    }
    has_started_ = true;
}

void CachedBackend::watch(sys::PollSet& events) {
    if (has_started_) backend_->watch(events);
}

void CachedBackend::shut() {
    const std::lock_guard lock{mutex_};
    is_shut_ = true;
    if (has_started_) backend_->shut();
}

BackendCache::BackendCache(const Policy& ceiling, const Options& options, const BackendStarter& own)
    : ceiling_{ceiling},
      options_{options},
      own_{std::make_shared<CachedBackend>(policy::for_risk(ceiling), std::nullopt, nullptr)} {
    own_->start(ceiling, options, own);
}

std::shared_ptr<CachedBackend> BackendCache::get(Policy policy, const std::optional<std::string>& tenant) {
    auto found = find_or_add(std::move(policy), tenant);
    sys::as_host_error([&] { found->start(ceiling_, options_); });  // Slow, so done outside the lock.
    return found;
}

std::shared_ptr<CachedBackend> BackendCache::find_or_add(Policy policy,
                                                         const std::optional<std::string>& tenant) {
    const std::lock_guard lock{mutex_};
    if (is_shut_) sys::throw_closed();
    const auto same = std::ranges::find_if(others_, [&](const Entry& entry) {
        return entry.backend->tenant == tenant && entry.backend->policy == policy;
    });
    if (same != others_.end()) {
        others_.splice(others_.begin(), others_, same);
        same->last_used = sys::Clock::now();
        return same->backend;
    }

    std::erase_if(tenant_limits_, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<ConcurrencyLimit> limit;
    if (const auto most = tenant ? policy.tenants.at(*tenant).concurrency : std::nullopt; most && tenant) {
        limit = tenant_limits_[*tenant].lock();
        if (!limit) tenant_limits_[*tenant] = limit = std::make_shared<ConcurrencyLimit>(*most);
    }
    others_.push_front(
        {std::make_shared<CachedBackend>(std::move(policy), tenant, std::move(limit)), sys::Clock::now()});
    return others_.front().backend;
}

void BackendCache::watch(sys::PollSet& events) {
    own_->watch(events);
    std::list<Entry> unused;  // Declared before the lock, so that their helpers end outside it.
    const std::lock_guard lock{mutex_};
    if (others_.empty()) return;
    const auto now = sys::Clock::now();
    std::size_t idle = 0;
    for (auto next = others_.begin(); next != others_.end();) {
        const auto entry = next++;
        if (entry->backend.use_count() > 1) {
            entry->last_used = now;
        } else if (++idle > most_idle || now >= entry->last_used + longest_idle) {
            unused.splice(unused.end(), others_, entry);
            continue;
        }
        entry->backend->watch(events);
        events.wake_at(entry->last_used + longest_idle);
    }
}

void BackendCache::shut() {
    own_->shut();
    const std::lock_guard lock{mutex_};
    is_shut_ = true;
    for (const auto& entry : others_) entry.backend->shut();
}

}  // namespace agentbox::host
