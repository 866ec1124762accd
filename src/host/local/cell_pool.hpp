#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "base/sys/immovable.hpp"
#include "base/sys/poll_set.hpp"
#include "host/local/cell.hpp"
#include "levels/traits.hpp"

namespace agentbox::host {

/// A running agentbox-spawner. The destructor waits for it to destroy its cells.
class SpawnerProcess {
public:
    explicit SpawnerProcess(const protocol::Plan& plan);
    ~SpawnerProcess();
    AGENTBOX_IMMOVABLE(SpawnerProcess);

    protocol::Channel<protocol::ToSpawner, protocol::FromSpawner> channel{sys::Fd{}, protocol::Peer::trusted};

private:
    sys::Fd handle_;
};

/// A request for a cell. The pool answers claims in order. Destroying a claim withdraws it.
struct Claim {
    protocol::CellSpec spec;
    bool needs_namespaces = true;
    std::unique_ptr<Cell> cell{};
    std::optional<protocol::Failure> failure{};
    sys::Clock::time_point made = sys::Clock::now();
    std::optional<protocol::CellId> ordered{};  ///< Set if a cell is being built for this claim alone.

    [[nodiscard]] bool answered() const { return cell || failure; }
    void throw_if_failed() const;
};

/// Builds cells ahead of demand, and starts the spawner again if it is lost. A cell with inputs is built
/// only when it is asked for, so that it shows them as they are then.
class CellPool {
public:
    /// By default the pool keeps a few spares, and more once a burst of calls has used them up. It keeps
    /// fewer at a level with an engine, where each cell takes much memory and time.
    CellPool(const protocol::Plan& plan, const levels::Traits& level, Enforced planned,
             std::optional<std::size_t> spares);

    std::shared_ptr<Claim> claim(protocol::CellSpec spec);

    /// Keeps spares of this kind ready, until none has been asked for in a while.
    void expect(protocol::CellKind kind);

    /// Takes back a cell that has run nothing, and has no inputs.
    void put_back(protocol::CellKind kind, std::unique_ptr<Cell> cell);

    void drop_spares() { spares_ = {}; }

    /// Sends new orders and releases to the spawner, and adds what the pool waits for to `events`.
    void watch(sys::PollSet& events);

    [[nodiscard]] const protocol::SpawnerReady& host() const { return host_; }
    [[nodiscard]] const protocol::TemplateReady& preloaded() const { return preloaded_; }

private:
    struct Order {
        protocol::CellKind kind{};
        bool is_standard = false;
        sys::Clock::time_point deadline;
        std::unique_ptr<Cell> cell;  ///< From when it is cloned until its init is ready.
    };
    struct Spares {
        std::deque<std::unique_ptr<Cell>> ready;
        std::optional<sys::Clock::time_point> wanted_until;
        std::size_t extra = 0;
    };

    bool defers_maintenance(sys::PollSet& events);
    void do_maintenance(sys::PollSet& events);
    void place_orders();
    protocol::CellId order(const protocol::CellSpec& spec);
    void expire(sys::PollSet& events);
    void receive_from_spawner();
    void receive_from_cell(protocol::CellId id);
    void built(const protocol::CellBuilt& message, protocol::FrameSocket& spawner);
    void fail(protocol::CellId id, const protocol::Failure& failure);
    void lose_spawner(const protocol::Failure& failure);
    std::shared_ptr<Claim> claim_awaiting(protocol::CellId id, const Order& order);
    Spares& spares_of(protocol::CellKind kind) { return spares_.at(static_cast<std::size_t>(kind)); }

    const protocol::Plan& plan_;
    const levels::Traits& level_;
    Enforced planned_;
    std::size_t usual_spares_;
    std::size_t most_extra_spares_;
    std::size_t most_orders_;
    std::optional<SpawnerProcess> spawner_;
    std::shared_ptr<Cell::ReleaseList> released_;
    protocol::SpawnerReady host_;
    protocol::TemplateReady preloaded_;
    bool had_template_ = false;
    /// Why the Python template failed to start. Once this is set, the template is not tried again.
    std::optional<protocol::Failure> no_template_;
    protocol::CellId next_id_ = 1;
    sys::Clock::time_point no_orders_until_;
    std::optional<sys::Clock::time_point> deferred_until_;
    std::map<protocol::CellId, Order> orders_;
    std::array<Spares, 2> spares_;
    std::vector<std::shared_ptr<Claim>> claims_;
};

}  // namespace agentbox::host
