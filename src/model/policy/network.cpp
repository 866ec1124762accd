#include "model/policy/network.hpp"

#include <algorithm>
#include <set>

#include <agentbox/error.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "model/egress/destination.hpp"
#include "model/egress/rule_set.hpp"
#include "model/policy/checks.hpp"

namespace agentbox::policy {

Url parse_url(std::string_view text) {
    const auto require = [](bool holds, std::string_view what) {
        if (!holds) throw PolicyError{sys::format("the URL {}, as in https://example.com", what)};
    };
    Url url{.is_secure = sys::lowercase(text).starts_with("https://")};
    require(url.is_secure || sys::lowercase(text).starts_with("http://"),
            "must start with https:// or http://");
    require(std::ranges::all_of(text, [](char letter) { return letter > ' ' && letter < '\x7F'; }),
            "must be ASCII with no spaces");
    text = text.substr(0, text.find('#')).substr(text.find("//") + 2);
    url.authority = text.substr(0, text.find_first_of("/?"));
    text.remove_prefix(url.authority.size());
    url.target = sys::format("{}{}", text.starts_with('/') ? "" : "/", text);
    require(url.authority.find('@') == std::string::npos, "must have no user or password");

    const auto colon = url.authority.ends_with(']') ? std::string::npos : url.authority.rfind(':');
    url.host = url.authority.substr(0, colon);
    url.port = url.is_secure ? "443" : "80";
    if (colon != std::string::npos) url.port = url.authority.substr(colon + 1);
    if (url.host.starts_with('[') && url.host.ends_with(']'))
        url.host = url.host.substr(1, url.host.size() - 2);
    const auto port = sys::leading_number(url.port).value_or(0);
    require(!url.host.empty() && port > 0 && port <= 65'535 && std::to_string(port) == url.port,
            "needs a host, and any port from 1 to 65535");
    return url;
}

void check_server(const Remote& remote) {
    const auto url = parse_url(remote.url);
    if (url.target.find('?') != std::string::npos) throw PolicyError{"the URL must have no query"};
    const auto host = egress::parse_host(url.host).value_or("");
    const bool is_loopback =
        host == "localhost" || host == "::1" ||
        (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
    if (!url.is_secure && !is_loopback && !remote.insecure)
        throw PolicyError{
            "http:// would show the token to the network; use https://, or set remote.insecure"};
}

namespace {

using egress::HostPattern;
using egress::Protocol;

constexpr std::size_t most_ports = 64;

constexpr std::string_view authority_variables =
    "SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT NODE_EXTRA_CA_CERTS "
    "CARGO_HTTP_CAINFO "
    "AWS_CA_BUNDLE";

// The proxy writes these itself.
constexpr std::string_view framing_headers =
    "host content-length transfer-encoding content-encoding connection upgrade expect te trailer keep-alive "
    "proxy-authorization proxy-connection";

void require(bool holds, std::string_view advice) {
    if (!holds) throw PolicyError{std::string{advice}};
}

bool is_word(std::string_view text, std::string_view also) {
    return !text.empty() && text.size() < 200 &&
           sys::lowercase(text).find_first_not_of(
               sys::format("abcdefghijklmnopqrstuvwxyz0123456789_{}", also)) == std::string::npos;
}

}  // namespace

void check_secret(const std::string& name, const Secret& secret) {
    require(is_word(name, ""), "its name is a variable's, so give only letters, digits and _");
    require(secret.from_env.empty() || !secret.from_file, "give from_env or from_file, not both");
    require(secret.from_env.empty() || is_word(secret.from_env, ""),
            "from_env is the name of a variable, and not its value");
    require(!secret.hosts.empty() || secret.file, "give the hosts that it is for, or file = true");
    for (const auto& host : secret.hosts) {
        const auto pattern = sys::at_place("hosts", [&] { return HostPattern::parse(host); });
        require(pattern.host != "*", R"(hosts: "*" would hand it to anybody; name them)");
        require(pattern.protocol == Protocol::https, "hosts: a secret goes only over HTTPS");
    }
    require(secret.hosts.empty() || !secret.headers.empty(), "headers: the list is empty; name one");
    for (const auto& header : secret.headers)
        require(is_word(header, "-") &&
                    std::ranges::count(sys::split(framing_headers, " "), sys::lowercase(header)) == 0,
                R"(headers: give only names, like "X-API-Key", and none that frames a request)");
}

void check_upstream_proxy(const Network& network) {
    require(network.upstream_login_env.empty() || !network.upstream_proxy.empty(),
            "upstream_login_env needs one");
    if (network.upstream_proxy.empty()) return;
    require(network.upstream_proxy.find('@') == std::string::npos,
            "a password in it would be logged; put USER:PASSWORD in a variable, and name that in "
            "upstream_login_env");
    const auto proxy = HostPattern::parse(network.upstream_proxy);
    require(proxy.protocol == Protocol::http && !proxy.host.starts_with('*'),
            R"(write it like "http://proxy.example.com:3128")");
}

void check_wanted_rules(const std::vector<NetworkRule>& rules) {
    egress::check_rules(rules);
}

void check_network_rules(const std::vector<NetworkRule>& rules) {
    egress::check_rules(rules);
    require(proxied_ports({.allow = rules}).size() <= most_ports,
            sys::format("more than {} different ports", most_ports));
}

bool has_secret_files(const Policy& policy) {
    return std::ranges::any_of(policy.secrets, [](const auto& entry) { return entry.second.file; });
}

std::vector<std::uint16_t> proxied_ports(const Network& network) {
    if (network.allow.empty()) return {};
    std::set<std::uint16_t> ports{80, 443};
    for (const auto& rule : network.allow) ports.insert(HostPattern::parse(rule.host).port());
    return {ports.begin(), ports.end()};
}

std::vector<std::uint16_t> ports_of_hosts_loopback(const Network& network) {
    std::vector<std::uint16_t> ports;
    for (const auto& rule : network.allow) {
        const auto pattern = HostPattern::parse(rule.host);
        const auto address = net::Address::parse(pattern.host);
        if (address ? net::is_loopback(*address) : pattern.host == "localhost")
            ports.push_back(pattern.port());
    }
    return ports;
}

Environment network_variables(const Policy& policy) {
    Environment variables;
    if (!policy.network.allow.empty()) {
        // Warm Python needs this. A writable root has none, and may get authorities of the task's own.
        if (!policy.filesystem.writable_root) variables["SSL_CERT_DIR"] = layout::trust_folder;
        for (const auto name : sys::split(authority_variables, " "))
            variables[std::string{name}] = layout::trusted_authorities;
    }
    for (const auto& [name, secret] : policy.secrets) {
        if (!secret.hosts.empty()) variables[name] = protocol::placeholder_for(name);
    }
    return variables;
}

protocol::ProxyPlan plan_proxy(const Policy& policy) {
    const Network& network = policy.network;
    protocol::ProxyPlan plan{.allow = protocol::Rules::from(network.allow),
                             .upstream_proxy = network.upstream_proxy,
                             .rate = network.rate,
                             .connections = network.connections,
                             .upload = bytes_of(network.upload),
                             .download = bytes_of(network.download),
                             .detect = policy.data_loss.detect,
                             .patterns = policy.data_loss.patterns,
                             .stop_on = policy.observe.stop_on};
    if (network.upstream_ca) {
        plan.upstream_ca = sys::try_read_file(*network.upstream_ca).value_or("");
        require(!plan.upstream_ca.empty(), "network.upstream_ca: it is empty, or cannot be read");
    }
    if (!network.upstream_login_env.empty()) {
        plan.upstream_login = sys::host_variable(network.upstream_login_env.c_str());
        require(plan.upstream_login.find(':') != std::string::npos,
                "network.upstream_login_env: that variable is not set to USER:PASSWORD");
    }
    return plan;
}

}  // namespace agentbox::policy
