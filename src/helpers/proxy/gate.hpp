#pragma once

#include "helpers/proxy/desk.hpp"

namespace agentbox::egress {

/// Serves one cell until the host closes its gate.
void serve_gate(const Setup& setup, const OwnAddresses& own_addresses, const protocol::ProxySecrets& order,
                HostChannel& host, sys::Fd init);

}  // namespace agentbox::egress
