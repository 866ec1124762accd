#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include <agentbox/result.hpp>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/spawner_messages.hpp"
#include "levels/cgroups/meter.hpp"

namespace agentbox::host {

class ProxyLink;

/// All that the engine needs of a cell, whatever its walls are made of. Destroying it has the cell killed,
/// unless it has no list for that, and only stands for one step in a session's cell.
class Cell {
public:
    using ReleaseList = std::vector<protocol::CellId>;

    Cell(protocol::CellId id, std::shared_ptr<ReleaseList> released, sys::Fd socket)
        : channel{std::move(socket), protocol::Peer::hostile}, id_{id}, released_{std::move(released)} {}
    Cell(const Cell&) = delete;
    Cell& operator=(const Cell&) = delete;
    Cell(Cell&&) = delete;
    Cell& operator=(Cell&&) = delete;
    ~Cell() {
        if (released_) released_->push_back(id_);
    }

    protocol::ChannelToCell channel;
    std::shared_ptr<cgroups::Counters> counters = std::make_shared<cgroups::Counters>();

    // What they showed before this call or step.
    std::chrono::nanoseconds cpu_before{};
    std::uint64_t memory_kills_before = 0;
    std::uint64_t refused_forks_before = 0;

    Enforced enforced;
    std::shared_ptr<ProxyLink> gate;  ///< Null where there is no network.

private:
    protocol::CellId id_;
    std::shared_ptr<ReleaseList> released_;
};

}  // namespace agentbox::host
