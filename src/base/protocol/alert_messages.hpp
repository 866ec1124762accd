#pragma once

#include <string>
#include <variant>

#include "base/protocol/channel.hpp"
#include "base/protocol/failure.hpp"

// Between the host and the alert helper, which delivers incidents.
namespace agentbox::protocol {

/// Where incidents go. A destination that is not wanted is empty.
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

struct AlertsReady {
    AGENTBOX_FIELDS()
};

using ToAlerts = std::variant<Destinations, Incident>;
using FromAlerts = std::variant<AlertsReady, Failure>;

}  // namespace agentbox::protocol
