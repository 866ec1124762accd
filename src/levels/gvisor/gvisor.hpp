#pragma once

#include "base/protocol/cell_messages.hpp"
#include "cell/walls/confine.hpp"
#include "levels/guest/bridge.hpp"

namespace agentbox::levels {

/// The outer cell's init. It handles ConnectProxy and PutSecret itself, and forwards the other messages.
void bridge_to_gvisor(const BridgePlan& plan, cell::CellResources resources, protocol::ChannelFromCell& host);

/// gVisor's first process. Its standard input is a socket of the host, over which descriptors can come.
[[noreturn]] void run_gvisor_init();

}  // namespace agentbox::levels
