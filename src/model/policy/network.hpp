#pragma once

#include <agentbox/policy.hpp>

#include "base/protocol/proxy_messages.hpp"

// What [network], [secrets] and [data_loss] mean for a cell and its proxy.
namespace agentbox::policy {

bool has_secret_files(const Policy& policy);

/// The ports of the rules, and also 80 and 443, so that a refusal there can be explained. None without a
/// network.
std::vector<std::uint16_t> proxied_ports(const Network& network);

/// The secrets' placeholders, and the variables that make clients trust the proxy's certificate authority.
Environment network_variables(const Policy& policy);

/// Reads the host's files and variables that the policy names.
protocol::ProxyPlan plan_proxy(const Policy& policy);

}  // namespace agentbox::policy
