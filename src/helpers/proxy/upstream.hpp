#pragma once

#include <memory>

#include "helpers/proxy/proxy_state.hpp"

namespace agentbox::egress {

/// Resolves an allowed destination once, and connects only to an address that the rules also allow. With
/// `secures`, it also starts TLS and verifies the server. Throws Refused or Failed.
std::unique_ptr<Stream> connect_upstream(const ProxyState& state, const Destination& to, bool secures,
                                         const Cancellation& cancellation, const Stream& program);

}  // namespace agentbox::egress
