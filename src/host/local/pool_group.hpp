#pragma once

#include <list>

#include "host/local/cell_pool.hpp"

namespace agentbox::host {

/// The pools of one backend. A spawner and its templates each do one thing at a time, and together keep only
/// a few cores busy. So on a host with more, another pool is added whenever calls wait in all the others.
class PoolGroup {
public:
    explicit PoolGroup(PoolSettings settings);
    ~PoolGroup() = default;
    AGENTBOX_IMMOVABLE(PoolGroup);

    /// The pool that is never removed.
    [[nodiscard]] CellPool& first() { return pools_.front(); }

    std::shared_ptr<Claim> claim(const protocol::CellSpec& spec, bool may_use_spare);

    /// See CellPool::change_tenant.
    void change_tenant(const std::string& tenant);

    void count_spares(SpareBudget& budget) const;
    void watch(sys::PollSet& events, SpareBudget& budget);

private:
    CellPool& least_busy(protocol::CellKind kind, std::optional<SpareKind> spare_kind);
    void add_pool(protocol::CellKind kind);

    PoolSettings settings_;
    std::size_t most_pools_;
    std::optional<std::string> tenant_;
    std::list<CellPool> pools_;
    std::shared_ptr<Claim> first_cell_;  ///< It has a pool start its template. No call uses it.
};

}  // namespace agentbox::host
