#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "base/sys/poll_set.hpp"
#include "host/local/cell.hpp"
#include "host/local/spares.hpp"
#include "host/local/spawner_process.hpp"
#include "host/scheduler/spare_budget.hpp"
#include "levels/traits.hpp"

namespace agentbox::host {

/// A request for a cell. The pool answers claims in order. Destroying a claim withdraws it.
struct Claim {
    protocol::CellSpec spec;
    bool needs_namespaces = true;
    bool takes_any_cell = false;  ///< Any cell of its kind will do, as soon as it is built.
    std::unique_ptr<Cell> cell{};
    std::optional<protocol::Failure> failure{};
    sys::Clock::time_point made = sys::Clock::now();
    std::optional<protocol::CellId> ordered{};  ///< Set if a cell is being made ready for this claim alone.

    [[nodiscard]] bool answered() const { return cell || failure; }
    void throw_if_failed() const;
};

/// What all of a backend's pools share. The references must outlive them.
struct PoolSettings {
    const protocol::Plan& plan;
    const levels::Traits& level;
    Enforced planned;
    SpareCounts spares;
    std::function<void(Cell&)> prepare_spare;
};

/// Has one spawner build cells, ahead of demand where it can, and starts the spawner again if it is lost.
/// A spare gets its inputs only when it is claimed, so that it shows them as they are then.
class CellPool {
public:
    explicit CellPool(const PoolSettings& settings);

    /// Takes a spawner that was started before the plan was whole, if it suits. Call it before any claim.
    void adopt(std::unique_ptr<SpawnerProcess> spawner);

    /// With no `spare_kind`, a cell is built for this claim, and no spare is used or expected.
    std::shared_ptr<Claim> claim(protocol::CellSpec spec, std::optional<SpareKind> spare_kind);

    /// Keeps spares of this kind ready, until none has been asked for in a while.
    void expect(SpareKind kind) { spares_of(kind).expect(); }
    [[nodiscard]] std::size_t ready(SpareKind kind) { return spares_of(kind).ready(); }

    /// Takes back a cell that has run nothing, and has no inputs.
    void put_back(protocol::CellKind kind, std::unique_ptr<Cell> cell);

    /// Puts later cells under this tenant's quota. No earlier claim may be waiting.
    void change_tenant(const std::string& tenant);

    void count_spares(SpareBudget& budget) const;

    /// Sends new orders and releases to the spawner, and adds what the pool waits for to `events`.
    void watch(sys::PollSet& events, SpareBudget& budget);

    /// The number of claims that are waiting.
    [[nodiscard]] std::size_t backlog() const { return claims_.size(); }
    /// Whether it has built a cell of this kind since its spawner started.
    [[nodiscard]] bool has_built(protocol::CellKind kind) const { return built_kinds_.contains(kind); }
    /// The time of its last claim, unless a call has or awaits one of its cells.
    [[nodiscard]] std::optional<sys::Clock::time_point> unused_since() const;

    [[nodiscard]] const protocol::SpawnerReady& host() const { return host_; }
    [[nodiscard]] const protocol::TemplateReady& preloaded() const { return preloaded_; }

private:
    struct Order {
        protocol::CellKind kind{};
        std::optional<SpareKind> spare_kind;  ///< Empty if it is for one claim, or is no longer wanted.
        sys::Clock::time_point deadline;
        std::unique_ptr<Cell> cell;  ///< From when it is cloned until its init is ready.
        std::unique_ptr<QuotaSlot> slot{};
    };

    [[nodiscard]] bool starts_python(SpareKind kind) const;
    [[nodiscard]] std::size_t coming(SpareKind kind) const;
    [[nodiscard]] std::size_t cells_in_use() const;
    void give_spare(Claim& claim, std::unique_ptr<Cell> spare, SpareKind kind);
    bool defers_maintenance(sys::PollSet& events, const SpareBudget& budget);
    void do_maintenance(sys::PollSet& events, SpareBudget& budget);
    void order_for_claims(std::map<SpareKind, std::size_t>& unclaimed);
    void order_spares(SpareKind kind, std::size_t coming, SpareBudget& budget, sys::PollSet& events);
    protocol::CellId order(const protocol::CellSpec& spec, std::optional<SpareKind> spare_kind);
    void check_deadlines(sys::PollSet& events) const;
    void receive_from_spawner();
    void receive_from_cell(protocol::CellId id);
    void built(const protocol::CellBuilt& message, protocol::FrameSocket& spawner);
    void add_spare(SpareKind kind, std::unique_ptr<Cell> cell, std::unique_ptr<QuotaSlot> slot);
    void fail(protocol::CellId id, const protocol::Failure& failure);
    void lose_spawner(const protocol::Failure& failure);
    std::shared_ptr<Claim> claim_awaiting(protocol::CellId id, const Order& order);
    Spares& spares_of(SpareKind kind) { return spares_.try_emplace(kind, settings_.spares).first->second; }

    const PoolSettings& settings_;
    std::optional<std::string> tenant_;  ///< Set if it is not the plan's.
    std::string tenant_folder_;          ///< Of its cgroup. It is known once a cell has been built there.
    std::size_t most_orders_;
    std::unique_ptr<SpawnerProcess> spawner_;
    std::shared_ptr<Cell::ReleaseList> released_;
    protocol::SpawnerReady host_;
    protocol::TemplateReady preloaded_;
    std::set<protocol::CellKind> built_kinds_;
    bool had_python_ = false;
    /// Why warm Python failed to start. Once this is set, it is not tried again.
    std::optional<protocol::Failure> no_python_;
    protocol::CellId next_id_ = 1;
    sys::Clock::time_point no_orders_until_;
    sys::Clock::time_point last_claim_;
    protocol::CellId first_of_tenant_ = 0;  ///< Earlier cells are another tenant's.
    std::optional<sys::Clock::time_point> deferred_until_;
    std::map<protocol::CellId, Order> orders_;
    std::map<SpareKind, Spares> spares_;  ///< No entry is removed, since handlers of events point to them.
    std::vector<std::shared_ptr<Claim>> claims_;
};

}  // namespace agentbox::host
