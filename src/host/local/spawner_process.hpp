#pragma once

#include "base/launcher/helper_process.hpp"
#include "base/protocol/spawner_messages.hpp"

namespace agentbox::host {

/// A running agentbox-spawner. Destroying this waits until it has cleared away its cells.
class SpawnerProcess {
public:
    explicit SpawnerProcess(const protocol::Plan& plan);
    SpawnerProcess(const SpawnerProcess&) = delete;
    SpawnerProcess& operator=(const SpawnerProcess&) = delete;
    SpawnerProcess(SpawnerProcess&&) = delete;
    SpawnerProcess& operator=(SpawnerProcess&&) = delete;
    ~SpawnerProcess();

    protocol::Channel<protocol::ToSpawner, protocol::FromSpawner> channel{sys::Fd{}, protocol::Peer::trusted};

private:
    sys::Fd handle_;
};

}  // namespace agentbox::host
