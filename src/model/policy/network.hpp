#pragma once

#include <string>
#include <string_view>

#include <agentbox/policy.hpp>

#include "base/protocol/proxy_messages.hpp"

namespace agentbox::policy {

struct Url {
    bool is_secure = false;
    std::string authority;
    std::string host;
    std::string port;
    std::string target;
};

/// Throws a PolicyError that leaves the text out, since an address is often a secret.
Url parse_url(std::string_view text);

/// Checks [remote]. The token must not cross a network unencrypted unless the policy allows that.
void check_server(const Remote& remote);

// What [network], [secrets] and [data_loss] mean for a cell and its proxy.

bool has_secret_files(const Policy& policy);

/// The ports of the rules, and also 80 and 443, so that a refusal there can be explained. None without a
/// network.
std::vector<std::uint16_t> proxied_ports(const Network& network);

/// The ports on which a rule names this host's own loopback.
std::vector<std::uint16_t> ports_of_hosts_loopback(const Network& network);

/// The secrets' placeholders, and the variables that make clients trust the proxy's certificate authority.
Environment network_variables(const Policy& policy);

/// Reads the host's files and variables that the policy names.
protocol::ProxyPlan plan_proxy(const Policy& policy);

}  // namespace agentbox::policy
