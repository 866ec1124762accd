#pragma once

#include <string>
#include <variant>

#include "protocol/channel.hpp"
#include "protocol/failure.hpp"

// Between the host and the courier, which delivers incidents.
namespace agentbox::protocol {

/// Each is empty if it is not wanted.
struct Destinations {
    std::string url;
    std::string secret;
    std::string ca;
    std::string syslog;
    std::string audit_log;  ///< Where the outcome of each delivery is recorded.
    std::string audit_key;
    std::uint64_t rotate_at = 0;
    AGENTBOX_FIELDS(url, secret, ca, syslog, audit_log, audit_key, rotate_at)
};

struct Incident {
    std::string call;
    std::string id;
    bool is_critical = false;
    std::string json;
    AGENTBOX_FIELDS(call, id, is_critical, json)
};

struct CourierReady {
    AGENTBOX_FIELDS()
};

using ToCourier = std::variant<Destinations, Incident>;
using FromCourier = std::variant<CourierReady, Failure>;

}  // namespace agentbox::protocol
