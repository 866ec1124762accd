#pragma once

#include <agentbox/policy.hpp>

#include "engine/resident_helper.hpp"
#include "protocol/dialer_messages.hpp"

namespace agentbox::engine {

/// agentbox-dialer, for one server.
class Dialer : public ResidentHelper<protocol::ToDialer, protocol::FromDialer> {
public:
    explicit Dialer(const Remote& remote);

    /// A socket that will lead to the server, or else say why it does not.
    sys::Fd dial();

    const std::string url;
};

}  // namespace agentbox::engine
