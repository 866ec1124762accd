#pragma once

#include "helpers/proxy/proxy_state.hpp"

namespace agentbox::egress {

/// Runs one cell's proxy until the host closes it.
void serve_cell(const ProxyConfig& config, const OwnAddresses& own_addresses,
                std::chrono::seconds authority_lifetime, HostChannel& host, sys::Fd init);

}  // namespace agentbox::egress
