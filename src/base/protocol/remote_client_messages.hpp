#pragma once

#include <string>
#include <variant>

#include "base/protocol/failure.hpp"

// Between the host and agentbox-remote, which carries its calls to a server.
namespace agentbox::protocol {

struct Server {
    std::string url;
    std::string token;
    std::string ca;
    AGENTBOX_FIELDS(url, token, ca)
};

/// With a socket, which is then joined to a new connection.
struct Dial {
    AGENTBOX_FIELDS()
};

struct RemoteClientReady {
    AGENTBOX_FIELDS()
};

using ToRemoteClient = std::variant<Server, Dial>;
using FromRemoteClient = std::variant<RemoteClientReady, Failure>;

}  // namespace agentbox::protocol
