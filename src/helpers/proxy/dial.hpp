#pragma once

#include <memory>

#include "helpers/proxy/desk.hpp"

namespace agentbox::egress {

/// Looks up a destination that the rules have passed, once, and connects to exactly an address that they
/// pass too. With `secures`, the server has then proved its name. Throws Refused or Failed.
std::unique_ptr<Stream> dial(const Desk& desk, const Destination& to, bool secures, const Halt& halt,
                             const Stream& program);

}  // namespace agentbox::egress
