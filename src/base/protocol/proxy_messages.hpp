#pragma once

#include <string>
#include <variant>
#include <vector>

#include <agentbox/network.hpp>
#include <agentbox/violation.hpp>

#include "base/protocol/attempt.hpp"
#include "base/protocol/channel.hpp"
#include "base/protocol/failure.hpp"

// The proxy forks a gate for each cell. A gate has one socket to the host, and one on which it meets the
// cell's init before any program runs.
namespace agentbox::protocol {

struct WireRule : NetworkRule {
    AGENTBOX_FIELDS(host, methods, paths, internal, inspect, public_only)
};

struct Rules {
    std::vector<WireRule> list;
    AGENTBOX_FIELDS(list)

    static Rules from(const std::vector<NetworkRule>& rules) {
        Rules made;
        for (const auto& rule : rules) made.list.push_back({rule});
        return made;
    }
    [[nodiscard]] std::vector<NetworkRule> plain() const { return {list.begin(), list.end()}; }
};

struct ProxyPlan {
    Rules allow;
    std::string upstream_ca;  ///< In PEM.
    std::string upstream_proxy;
    std::string upstream_login;
    std::optional<std::uint64_t> rate;
    std::optional<std::uint64_t> connections;
    std::optional<std::uint64_t> upload;
    std::optional<std::uint64_t> download;
    std::vector<std::string> detect;
    std::vector<std::string> patterns;
    std::optional<Severity> stop_on;
    AGENTBOX_FIELDS(allow, upstream_ca, upstream_proxy, upstream_login, rate, connections, upload, download,
                    detect, patterns, stop_on)
};

struct SecretValue {
    std::string name;
    std::string value;  ///< With no white space around it.
    std::vector<std::string> hosts;
    std::vector<std::string> headers;
    std::optional<std::int64_t> expiry;  ///< In nanoseconds of the monotonic clock.
    bool is_in_cell = false;
    AGENTBOX_FIELDS(name, value, hosts, headers, expiry, is_in_cell)
};

inline std::string placeholder_for(const std::string& secret) {
    return "agentbox-" + secret + "-placeholder";
}

/// Carries the gate's two sockets.
struct StartCellProxy {
    AGENTBOX_FIELDS()
};

/// A gate's first message. It does not pass through the proxy, whose memory later gates inherit.
struct ProxySecrets {
    std::vector<SecretValue> secrets;
    std::uint64_t lifetime_seconds = 0;
    AGENTBOX_FIELDS(secrets, lifetime_seconds)
};

struct ProxyReady {
    AGENTBOX_FIELDS()
};

/// Asks for all that the cell's programs have done so far.
struct Settle {
    bool closes = false;
    AGENTBOX_FIELDS(closes)
};

struct Settled {
    AGENTBOX_FIELDS()
};

/// The address that the cell has been given for a name.
struct Alias {
    std::string address;
    std::string name;
    AGENTBOX_FIELDS(address, name)
};

inline constexpr std::size_t most_aliases = 16'384;

struct WireRequest : NetworkRequest {
    AGENTBOX_FIELDS(protocol, host, method, path, port, allowed, status, reason, secrets, bytes_sent,
                    bytes_received, seconds)
};

/// From init. It carries the name server's socket, then the listeners.
struct Sockets {
    std::uint32_t listeners = 0;
    AGENTBOX_FIELDS(listeners)
};

/// To init.
struct Trust {
    std::string certificates;
    std::string file_name;
    std::string java_store;  ///< The same certificates.
    AGENTBOX_FIELDS(certificates, file_name, java_store)
};

using ToProxy = std::variant<ProxyPlan, StartCellProxy>;
using FromProxy = std::variant<ProxyReady, Failure>;
using ToCellProxy = std::variant<ProxySecrets, Rules, Settle>;
using FromCellProxy = std::variant<Attempt, WireRequest, Alias, Settled, Failure>;

}  // namespace agentbox::protocol
