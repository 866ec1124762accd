#pragma once

#include "base/protocol/spawner_messages.hpp"
#include "base/sys/immovable.hpp"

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

}  // namespace agentbox::host
