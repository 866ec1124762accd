#pragma once

#include <agentbox/policy.hpp>

#include "base/protocol/proxy_messages.hpp"

// Checking and compiling [network], [secrets] and [data_loss].
namespace agentbox::policy {

/// Calls `visit(key, member)` for each limit in [network].
template <class SomeNetwork, class Visitor>
void for_each_network_limit(SomeNetwork& network, Visitor visit) {
    visit("rate", network.rate);
    visit("connections", network.connections);
    visit("upload", network.upload);
    visit("download", network.download);
}

void check_secret(const std::string& name, const Secret& secret);
void check_network(const Policy& policy);

bool has_secret_files(const Policy& policy);

/// Those of the rules, and the web's own, so that a refusal there can be explained. None without a network.
std::vector<std::uint16_t> proxied_ports(const Network& network);

/// The placeholders, and what has each client trust the cell's authority.
Environment network_variables(const Policy& policy);

/// It reads the host's files and variables that the policy names.
protocol::ProxyPlan plan_proxy(const Policy& policy);

}  // namespace agentbox::policy
