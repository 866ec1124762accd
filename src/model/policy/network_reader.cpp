#include "model/egress/rulebook.hpp"
#include "model/policy/entry.hpp"
#include "model/policy/network.hpp"

namespace agentbox::policy {
namespace {

/// An empty list would read as "none", and mean "any".
Readers::value_type narrowing(const char* key, std::vector<std::string>& list) {
    return {key, [&list](const Entry& entry) {
                read(entry, list);
                if (list.empty()) entry.expected("at least one; leave the key out to allow any");
            }};
}

NetworkRule read_rule(const Entry& item) {
    NetworkRule rule;
    if (item.node.is_table()) {
        read_table(item, {into("host", rule.host), narrowing("methods", rule.methods),
                          narrowing("paths", rule.paths), into("internal", rule.internal),
                          into("inspect", rule.inspect), into("public_only", rule.public_only)});
        if (rule.host.empty()) item.expected(R"(a host in each rule, as in { host = "api.example.com" })");
    } else {
        rule.host = text_of(item);
    }
    item.located([&] { egress::check_rules({rule}); });
    return rule;
}

Readers::value_type optional_text(const char* key, std::string& text) {
    return {key, [&text](const Entry& entry) { text = text_of(entry) == "none" ? "" : text_of(entry); }};
}

}  // namespace

void read_rules(const Entry& list, std::vector<NetworkRule>& rules) {
    if (list.node.value_or(std::string_view{}) != "none")
        for_each_item(list, [&](const Entry& item) { rules.push_back(read_rule(item)); });
}

void read_network(const Entry& table, Network& network) {
    Readers readers{{"allow", [&](const Entry& entry) { read_rules(entry, network.allow); }},
                    into("upstream_ca", network.upstream_ca),
                    optional_text("upstream_proxy", network.upstream_proxy),
                    optional_text("upstream_login_env", network.upstream_login_env)};
    for_each_network_limit(network, adding_limits_to(readers));
    read_table(table, readers);
}

void read_secrets(const Entry& table, std::map<std::string, Secret>& secrets) {
    for_each_entry(table, [&](const std::string& name, const Entry& row) {
        Secret& secret = secrets[name];
        read_table(row, {optional_text("from_env", secret.from_env), into("from_file", secret.from_file),
                         into("hosts", secret.hosts), into("headers", secret.headers),
                         into("ttl", secret.ttl), into("file", secret.file)});
        row.located([&] { check_secret(name, secret); });
    });
}

void read_data_loss(const Entry& table, DataLoss& data_loss) {
    read_table(table, {into("detect", data_loss.detect), into("patterns", data_loss.patterns),
                       into("redact", data_loss.redact)});
}

}  // namespace agentbox::policy
