#pragma once

#include <string>
#include <variant>

#include "protocol/failure.hpp"

// Between the host and agentbox-dialer, which carries its calls to a server.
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

struct DialerReady {
    AGENTBOX_FIELDS()
};

using ToDialer = std::variant<Server, Dial>;
using FromDialer = std::variant<DialerReady, Failure>;

}  // namespace agentbox::protocol
