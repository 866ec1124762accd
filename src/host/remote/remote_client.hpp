#pragma once

#include <agentbox/policy.hpp>

#include "base/launcher/resident_helper.hpp"
#include "base/protocol/remote_client_messages.hpp"

namespace agentbox::host {

/// agentbox-dialer, for one server.
class RemoteClient : public launcher::ResidentHelper<protocol::ToRemoteClient, protocol::FromRemoteClient> {
public:
    explicit RemoteClient(const Remote& remote);

    /// A socket that will lead to the server, or else say why it does not.
    sys::Fd dial();

    const std::string url;
};

}  // namespace agentbox::host
