#include "host/local/pool_group.hpp"

#include <algorithm>

#include "base/sys/process.hpp"

namespace agentbox::host {
namespace {

constexpr std::size_t cores_for_each_pool = 4;
constexpr std::size_t most_pools_ever = 32;
constexpr std::size_t backlog_of_a_busy_pool = 2;
constexpr auto longest_unused = std::chrono::seconds{30};

}  // namespace

PoolGroup::PoolGroup(PoolSettings settings)
    : settings_{std::move(settings)},
      // An engine's start is slow, but is not the spawner's work.
      most_pools_{settings_.plan.engine ? 1
                                        : std::clamp<std::size_t>(sys::usable_cores() / cores_for_each_pool,
                                                                  1, most_pools_ever)} {
    pools_.emplace_back(settings_);
}

std::shared_ptr<Claim> PoolGroup::claim(const protocol::CellSpec& spec, bool may_use_spare) {
    const auto spare_kind = may_use_spare ? spare_kind_for(spec, settings_.plan) : std::nullopt;
    CellPool& pool = least_busy(spec.kind, spare_kind);
    if (pool.backlog() >= backlog_of_a_busy_pool && pool.has_built(spec.kind)) add_pool(spec.kind);
    return pool.claim(spec, spare_kind);
}

/// Earlier pools are preferred, so that later ones fall idle when the load does.
CellPool& PoolGroup::least_busy(protocol::CellKind kind, std::optional<SpareKind> spare_kind) {
    CellPool* best = &first();
    for (CellPool& pool : pools_) {
        if (spare_kind && pool.ready(*spare_kind) > 0) return pool;
        if (pool.has_built(kind) && pool.backlog() < best->backlog()) best = &pool;
    }
    return *best;
}

/// A pool gets no call until it has built a cell, since its template may take seconds to start.
void PoolGroup::add_pool(protocol::CellKind kind) {
    // Each spawner in a scope of systemd's would get the whole of the service's limits.
    if (first_cell_ || most_pools_ == 1 ||
        std::ranges::count(first().host().unenforced, "service_limits") > 0)
        return;
    auto pool = std::ranges::find_if(pools_, [&](const CellPool& each) { return !each.has_built(kind); });
    if (pool == pools_.end()) {
        if (pools_.size() >= most_pools_) return;
        pool = pools_.emplace(pool, settings_);
        if (tenant_) pool->change_tenant(*tenant_);
    }
    first_cell_ = pool->claim({.kind = kind, .inputs = {}}, std::nullopt);
}

void PoolGroup::change_tenant(const std::string& tenant) {
    tenant_ = tenant;
    first_cell_.reset();
    for (CellPool& pool : pools_) pool.change_tenant(tenant);
}

void PoolGroup::count_spares(SpareBudget& budget) const {
    for (const CellPool& pool : pools_) pool.count_spares(budget);
}

void PoolGroup::watch(sys::PollSet& events, SpareBudget& budget) {
    if (first_cell_ && first_cell_->answered()) {
        if (first_cell_->failure) most_pools_ = std::max<std::size_t>(pools_.size() - 1, 1);
        first_cell_.reset();
    }
    // One at a time, since this waits for its spawner to end.
    if (const auto since = pools_.size() > 1 ? pools_.back().unused_since() : std::nullopt) {
        events.wake_at(*since + longest_unused);
        if (*since + longest_unused <= sys::Clock::now()) pools_.pop_back();
    }
    for (CellPool& pool : pools_) pool.watch(events, budget);
}

}  // namespace agentbox::host
