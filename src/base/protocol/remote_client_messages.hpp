#pragma once

#include <string>
#include <variant>

#include "base/protocol/failure.hpp"

// Between the host and the remote client, which carries its calls to a server.
namespace agentbox::protocol {

struct Server {
    std::string url;
    std::string token;
    std::string ca;
    AGENTBOX_FIELDS(url, token, ca)
};

/// Carries a socket, which the remote client relays to a new connection.
struct OpenConnection {
    AGENTBOX_FIELDS()
};

struct RemoteClientReady {
    AGENTBOX_FIELDS()
};

using ToRemoteClient = std::variant<Server, OpenConnection>;
using FromRemoteClient = std::variant<RemoteClientReady, Failure>;

}  // namespace agentbox::protocol
