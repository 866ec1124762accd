#pragma once

#include <functional>

#include "base/protocol/cell_messages.hpp"
#include "cell/walls/confine.hpp"
#include "levels/guest/engine_process.hpp"

namespace agentbox::levels {

/// The outer cell's init. All that comes from the guest is hostile.
void bridge_to_microvm(const BridgePlan& plan, cell::CellResources resources,
                       protocol::ChannelFromCell& host);

/// The VM's first process. It has a spawner build the usual cell, and is that cell's host and its proxy.
[[noreturn]] void run_microvm_init(const std::function<void()>& run_spawner);

/// Converts a secret's expiry to the time left (-1), or back (+1), since each kernel has its own clock.
inline void shift_expiry(protocol::ToCell& message, int sign) {
    auto* secret = std::get_if<protocol::PutSecret>(&message);
    if (secret != nullptr && secret->expiry)
        *secret->expiry += sign * std::chrono::nanoseconds{sys::Clock::now().time_since_epoch()}.count();
}

}  // namespace agentbox::levels
