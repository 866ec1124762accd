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
constexpr auto shortest_idle = std::chrono::seconds{1};
constexpr std::size_t most_idle = 16;

}  // namespace

BackendStarter plan_backend(const Policy& policy, Isolation level, const Options& options,
                            const BackendUse& use) {
    return level == Isolation::remote ? plan_remote_backend(policy, options)
                                      : plan_local_backend(policy, level, options, use);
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
    } else if (!backend_) {
        try_each_level(policy, [&](Isolation level) {
            backend_ = plan_backend(policy, level, options, {false, tenant})(ceiling, options);
        });
    }
    has_started_ = true;
}

bool CachedBackend::can_take_over(const CachedBackend& other) const {
    if (!tenant || !other.tenant || !other.has_started_) return false;
    Policy renamed = other.policy;
    renamed.tenants = {{*tenant, other.policy.tenants.at(*other.tenant)}};
    return renamed == policy;
}

void CachedBackend::take_over(CachedBackend& other) {
    backend_ = std::move(other.backend_);
    other.has_started_ = false;
    backend_->change_tenant(tenant.value_or(""));
}

void CachedBackend::count_spares(SpareBudget& budget) const {
    if (has_started_) backend_->count_spares(budget);
}

void CachedBackend::watch(sys::PollSet& events, SpareBudget& budget) {
    if (has_started_) backend_->watch(events, budget);
}

void CachedBackend::shut() {
    const std::lock_guard lock{mutex_};
    is_shut_ = true;
    if (backend_) backend_->shut();
}

BackendCache::BackendCache(const Policy& ceiling, const Options& options, const BackendStarter& own)
    : ceiling_{ceiling},
      options_{options},
      own_{std::make_shared<CachedBackend>(policy::for_risk(ceiling), std::nullopt, nullptr)},
      most_spares_{SpareBudget::total_for(options.spare_cells)} {
    own_->start(ceiling, options, own);
}

std::shared_ptr<CachedBackend> BackendCache::get(const Policy& policy,
                                                 const std::optional<std::string>& tenant) {
    auto found = find_or_add(policy, tenant);
    sys::as_host_error([&] { found->start(ceiling_, options_); });  // Slow, so done outside the lock.
    return found;
}

std::shared_ptr<CachedBackend> BackendCache::find_or_add(const Policy& policy,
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
    auto added = std::make_shared<CachedBackend>(policy, tenant, std::move(limit));
    if (others_.size() >= most_idle) take_over_an_idle_one(*added);
    others_.push_front({added, sys::Clock::now()});
    return added;
}

/// The choice is random. Taking the least recently used would make every call miss, once callers that take
/// turns were one more than there is room for.
std::list<BackendCache::Entry>::iterator BackendCache::choose_from(
    const std::vector<std::list<Entry>::iterator>& entries) {
    return entries.at(std::uniform_int_distribution<std::size_t>{0, entries.size() - 1}(chance_));
}

void BackendCache::take_over_an_idle_one(CachedBackend& added) {
    for (auto idle = idle_entries(); !idle.empty();) {
        const auto entry = choose_from(idle);
        if (added.can_take_over(*entry->backend)) {
            added.take_over(*entry->backend);
            others_.erase(entry);
            return;
        }
        std::erase(idle, entry);
    }
}

std::vector<std::list<BackendCache::Entry>::iterator> BackendCache::idle_entries() {
    std::vector<std::list<Entry>::iterator> idle;
    for (auto entry = others_.begin(); entry != others_.end(); ++entry) {
        if (entry->backend.use_count() == 1) idle.push_back(entry);
    }
    return idle;
}

std::list<BackendCache::Entry> BackendCache::remove_unused() {
    const auto now = sys::Clock::now();
    std::list<Entry> unused;
    for (auto next = others_.begin(); next != others_.end();) {
        const auto entry = next++;
        if (entry->backend.use_count() > 1) entry->last_used = now;
        if (now >= entry->last_used + longest_idle) unused.splice(unused.end(), others_, entry);
    }
    if (others_.size() <= most_idle) return unused;
    // Many tenants at once leave many backends idle for a moment, and will soon want them again.
    auto idle = idle_entries();
    std::erase_if(
        idle, [&](auto entry) { return entry->backend->tenant && now < entry->last_used + shortest_idle; });
    while (idle.size() > most_idle) {
        const auto entry = choose_from(idle);
        std::erase(idle, entry);
        unused.splice(unused.end(), others_, entry);
    }
    return unused;
}

void BackendCache::watch(sys::PollSet& events) {
    std::list<Entry> unused;  // Declared before the lock, so that their helpers end outside it.
    const std::lock_guard lock{mutex_};
    unused = remove_unused();
    SpareBudget budget{most_spares_};
    own_->count_spares(budget);
    for (const auto& entry : others_) entry.backend->count_spares(budget);
    budget.divide();
    own_->watch(events, budget);
    const auto now = sys::Clock::now();
    for (const auto& entry : others_) {
        entry.backend->watch(events, budget);
        const bool may_be_excess = others_.size() > most_idle && now < entry.last_used + shortest_idle;
        events.wake_at(entry.last_used +
                       (may_be_excess ? sys::Clock::duration{shortest_idle} : longest_idle));
    }
}

void BackendCache::shut() {
    own_->shut();
    const std::lock_guard lock{mutex_};
    is_shut_ = true;
    for (const auto& entry : others_) entry.backend->shut();
}

}  // namespace agentbox::host
