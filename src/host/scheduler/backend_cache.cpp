#include "host/scheduler/backend_cache.hpp"

#include <algorithm>

#include "base/sys/errors.hpp"

namespace agentbox::host {
namespace {

constexpr auto longest_idle = std::chrono::minutes{2};
constexpr std::size_t most_idle = 16;

}  // namespace

std::shared_ptr<Realm> Realms::find(Policy policy, const std::optional<std::string>& tenant) {
    const std::lock_guard lock{mutex_};
    if (is_shut_) sys::throw_closed();
    const auto same = std::ranges::find_if(entries_, [&](const Entry& entry) {
        return entry.realm->tenant == tenant && entry.realm->policy == policy;
    });
    if (same != entries_.end()) {
        entries_.splice(entries_.begin(), entries_, same);
        same->last_used = sys::Clock::now();
        return same->realm;
    }
    std::erase_if(turns_, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<Lane> turns;
    if (const auto most = tenant ? policy.tenants.at(*tenant).concurrency : std::nullopt; most && tenant) {
        turns = turns_[*tenant].lock();
        if (!turns) turns_[*tenant] = turns = std::make_shared<Lane>(*most);
    }
    entries_.push_front(
        {std::make_shared<Realm>(std::move(policy), tenant, std::move(turns)), sys::Clock::now()});
    return entries_.front().realm;
}

void Realms::watch(sys::PollSet& events) {
    std::list<Entry> unused;  // Their helpers end outside the lock.
    const std::lock_guard lock{mutex_};
    if (entries_.empty()) return;
    const auto now = sys::Clock::now();
    std::size_t idle = 0;
    for (auto next = entries_.begin(); next != entries_.end();) {
        const auto entry = next++;
        if (entry->realm.use_count() > 1) {
            entry->last_used = now;
        } else if (++idle > most_idle || now >= entry->last_used + longest_idle) {
            unused.splice(unused.end(), entries_, entry);
            continue;
        }
        entry->realm->watch(events);
        events.wake_at(entry->last_used + longest_idle);
    }
}

void Realms::shut() {
    const std::lock_guard lock{mutex_};
    is_shut_ = true;
    for (const auto& entry : entries_) entry.realm->shut();
}

}  // namespace agentbox::host
