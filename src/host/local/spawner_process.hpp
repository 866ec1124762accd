#pragma once

#include "base/protocol/spawner_messages.hpp"
#include "base/sys/immovable.hpp"

namespace agentbox::host {

/// Whether a spawner that was started with one plan can serve the other. See swap_discovered_parts.
bool differ_only_in_discovered_parts(const protocol::Plan& one, const protocol::Plan& other);

/// A running agentbox-spawner. The destructor waits for it to destroy its cells.
class SpawnerProcess {
public:
    explicit SpawnerProcess(protocol::Plan plan);
    ~SpawnerProcess();
    AGENTBOX_IMMOVABLE(SpawnerProcess);

    /// For one that was started with a plan that lacked its discovered parts. Returns false, and sends
    /// nothing, if `whole` differs in any other part.
    [[nodiscard]] bool try_complete(const protocol::Plan& whole);

    protocol::Channel<protocol::ToSpawner, protocol::FromSpawner> channel{sys::Fd{}, protocol::Peer::trusted};

private:
    protocol::Plan first_plan_;
    sys::Fd handle_;
};

}  // namespace agentbox::host
