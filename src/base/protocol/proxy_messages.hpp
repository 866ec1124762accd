#pragma once

#include <string>
#include <variant>
#include <vector>

#include <agentbox/network.hpp>
#include <agentbox/violation.hpp>

#include "base/protocol/attempt.hpp"
#include "base/protocol/channel.hpp"
#include "base/protocol/failure.hpp"

// agentbox-proxy forks a proxy for each cell. The cell's proxy has one socket to the host, and one to the
// cell's init, which is used only before any program runs.
namespace agentbox::protocol {

struct WireRule : NetworkRule {
    AGENTBOX_FIELDS(host, methods, paths, internal, inspect, public_only)
};

struct Rules {
    /// What a running cell's proxy does with them. See egress::RuleSet.
    enum class Use : std::uint8_t { tighten, restrict, lift_restriction };

    std::vector<WireRule> list;
    Use use{};
    AGENTBOX_FIELDS(list, use)

    static Rules from(const std::vector<NetworkRule>& rules, Use use = Use::tighten) {
        Rules made{{}, use};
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

/// Carries the two sockets of the cell's proxy.
struct StartCellProxy {
    std::uint64_t lifetime_seconds = 0;  ///< Of its certificate authority.
    AGENTBOX_FIELDS(lifetime_seconds)
};

/// The first message to a cell's proxy, which serves nothing until then. It bypasses agentbox-proxy, whose
/// memory later cells' proxies inherit.
struct ProxySecrets {
    std::vector<SecretValue> secrets;
    AGENTBOX_FIELDS(secrets)
};

struct ProxyReady {
    AGENTBOX_FIELDS()
};

/// Asks the cell's proxy to report all that the programs have done so far, and then send ReportsFlushed.
struct FlushReports {
    bool closes = false;
    AGENTBOX_FIELDS(closes)
};

struct ReportsFlushed {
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
    std::vector<std::uint16_t> ports;  ///< The port that each listener serves, which a spare is not bound to.
    AGENTBOX_FIELDS(ports)
};

/// To init: the certificate authority that the cell must trust.
struct Trust {
    std::string certificates;
    std::string file_name;
    std::string java_store;  ///< The same certificates, as a Java key store.
    AGENTBOX_FIELDS(certificates, file_name, java_store)
};

/// The names of the cells that this one is linked with. To look one up is no violation.
struct LinkedNames {
    std::vector<std::string> names;
    AGENTBOX_FIELDS(names)
};

using ToProxy = std::variant<ProxyPlan, StartCellProxy>;
using FromProxy = std::variant<ProxyReady, Failure>;
using ToCellProxy = std::variant<ProxySecrets, Rules, FlushReports, LinkedNames>;
using FromCellProxy = std::variant<Attempt, WireRequest, Alias, ReportsFlushed, Failure>;

}  // namespace agentbox::protocol
