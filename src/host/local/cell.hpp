#pragma once

#include <memory>
#include <vector>

#include <agentbox/result.hpp>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/spawner_messages.hpp"
#include "base/sys/immovable.hpp"
#include "levels/cgroups/meter.hpp"

namespace agentbox::host {

class FolderWriter;
class ProxyLink;

/// The host's connection to a cell's init, at any level. Destroying it has the cell killed.
class Cell {
public:
    using ReleaseList = std::vector<protocol::CellId>;

    /// The destructor adds `id` to `released`, for the pool to pass on to the spawner.
    Cell(protocol::CellId id, std::shared_ptr<ReleaseList> released, sys::Fd socket)
        : channel{std::move(socket), protocol::Peer::hostile}, id_{id}, released_{std::move(released)} {}

    /// A further connection to a session's cell, for one step. Destroying it ends only that step.
    Cell(const Cell& session, sys::Fd socket) : Cell{0, nullptr, std::move(socket)} {
        counters = session.counters;
        enforced = session.enforced;
        proxy = session.proxy;
        writer = session.writer;
        cpu_before = counters->cpu_time().value_or(Duration::zero());
        memory_kills_before = counters->memory_kills();
        refused_forks_before = counters->refused_forks();
    }

    ~Cell() {
        if (released_) released_->push_back(id_);
    }
    AGENTBOX_IMMOVABLE(Cell);

    [[nodiscard]] protocol::CellId id() const { return id_; }
    [[nodiscard]] bool is_for_step() const { return !released_; }

    /// CPU time since this call or step began. Empty if no cgroup counts it.
    [[nodiscard]] std::optional<Duration> cpu_time() const {
        const auto total = counters->cpu_time();
        return total ? std::optional{*total - cpu_before} : std::nullopt;
    }

    protocol::ChannelToCell channel;
    Enforced enforced;
    std::shared_ptr<ProxyLink> proxy;      ///< Null if the cell has no network.
    std::shared_ptr<FolderWriter> writer;  ///< Null if it has no folder of `write`.
    std::shared_ptr<cgroups::Counters> counters = std::make_shared<cgroups::Counters>();

    // What the counters showed before this call or step.
    std::chrono::nanoseconds cpu_before{};
    std::uint64_t memory_kills_before = 0;
    std::uint64_t refused_forks_before = 0;
    cgroups::LimitCounts limit_counts_before;  ///< Read only for a tenant's cell.

private:
    protocol::CellId id_;
    std::shared_ptr<ReleaseList> released_;
};

}  // namespace agentbox::host
