// A Policy as JSON or TOML. Every key is written, so that the text keeps its meaning if a default changes.

#include <algorithm>

#include <agentbox/error.hpp>
#include <agentbox/policy.hpp>
#include <nlohmann/json.hpp>

#include <agentbox/grants.hpp>
#include "base/protocol/wire.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/network.hpp"
#include "model/policy/platform.hpp"
#include "model/policy/write.hpp"

namespace agentbox {
namespace {

using Json = nlohmann::ordered_json;

enum class Units : bool { numbers, words };

template <class Value>
Json spelled(const std::optional<Value>& limit, Units units) {
    const bool words = units == Units::words;
    const protocol::Overloaded spell{
        [&](Duration time) {
            return words ? Json(to_string(time)) : Json(std::chrono::duration<double>{time}.count());
        },
        [&](ByteSize size) { return words ? Json(to_string(size)) : Json(size.bytes); },
        [](const auto& plain) { return Json(plain); },
    };
    return limit ? spell(*limit) : Json{};
}

Json or_null(const std::string& text) {
    return text.empty() ? Json{} : Json(text);
}

Json limits_of(const Limits& limits, Units units) {
    Json table = Json::object();
    policy::for_each_limit(
        limits, protocol::Overloaded{
                    [&](const char* key, bool flag) { table[key] = flag; },
                    [&](const char* key, const auto& limit) { table[key] = spelled(limit, units); },
                });
    if (units == Units::words && limits.disk_io) table["disk_io"] = to_string(*limits.disk_io) + "/s";
    return table;
}

Json rule_of(const NetworkRule& rule) {
    Json table{{"host", rule.host}};
    if (!rule.methods.empty()) table["methods"] = rule.methods;
    if (!rule.paths.empty()) table["paths"] = rule.paths;
    if (rule.internal) table["internal"] = true;
    if (!rule.inspect) table["inspect"] = false;
    if (rule.public_only) table["public_only"] = true;
    return table.size() == 1 ? Json(rule.host) : table;
}

Json paths_of(const std::vector<ReadPath>& paths) {
    Json list = Json::array();
    for (const auto& path : paths) list.push_back(policy::to_spec(path));
    return list;
}

Json rules_of(const std::vector<NetworkRule>& rules) {
    Json list = Json::array();
    for (const auto& rule : rules) list.push_back(rule_of(rule));
    return list;
}

auto spelling_into(Json& table, Units units) {
    return [&table, units](const char* key, const auto& limit) { table[key] = spelled(limit, units); };
}

Json network_of(const Network& network, Units units) {
    Json table{{"allow", rules_of(network.allow)},
               {"upstream_ca", spelled(network.upstream_ca, units)},
               {"upstream_proxy", or_null(network.upstream_proxy)},
               {"upstream_login_env", or_null(network.upstream_login_env)}};
    policy::for_each_network_limit(network, spelling_into(table, units));
    return table;
}

Json secrets_of(const Policy& policy, Units units) {
    Json table = Json::object();
    for (const auto& [name, secret] : policy.secrets) {
        table[name] = {{"from_env", or_null(secret.from_env)},
                       {"from_file", spelled(secret.from_file, units)},
                       {"hosts", secret.hosts},
                       {"headers", secret.headers},
                       {"ttl", spelled(secret.ttl, units)},
                       {"file", secret.file}};
    }
    return table;
}

Json risk_of(const Risk& risk, Units units) {
    Json table{{"tier", spelled(risk.tier, units)}, {"may", risk.may}, {"scan", risk.scan}};
    for (const auto& [factor, level] : risk.isolation) table["isolation"][factor] = to_string(level);
    return table;
}

Json provisional_of(const Provisional& provisional, Units units) {
    Json table{{"store", spelled(provisional.store, units)}, {"network", provisional.network}};
    policy::for_each_provisional_limit(provisional, spelling_into(table, units));
    return table;
}

Json tenants_of(const Policy& policy, Units units) {
    Json table = Json::object();
    for (const auto& [name, quota] : policy.tenants)
        policy::for_each_quota(quota, spelling_into(table[name], units));
    return table;
}

Json document_of(const Policy& policy, Units units) {
    Json levels = Json::array();
    for (const auto level : policy.isolation) levels.push_back(to_string(level));
    Json languages = Json::object();
    for (const auto& [name, row] : policy.languages) {
        languages[name] = {
            {"file", row.file}, {"compile", row.compile}, {"run", row.run}, {"expose", row.expose}};
    }
    return {
        {"version", 1},
        {"preset", to_string(policy.preset())},
        {"isolation", levels.size() == 1 ? levels.front() : levels},
        {"warm", policy.warm},
        {"limits", limits_of(policy.limits, units)},
        {"filesystem",
         {{"read", paths_of(policy.filesystem.read)},
          {"hide", policy.filesystem.hide},
          {"proc", policy.filesystem.proc},
          {"execute", to_string(policy.filesystem.execute)},
          {"programs", policy.filesystem.programs},
          {"image", spelled(policy.filesystem.image, units)},
          {"image_size", spelled(std::optional{policy.filesystem.image_size}, units)}}},
        {"observe",
         {{"enabled", policy.observe.enabled},
          {"reads", policy.observe.reads},
          {"stop_on", policy.observe.stop_on ? to_string(*policy.observe.stop_on) : "never"}}},
        {"environment", policy.environment},
        {"languages", languages},
        {"network", network_of(policy.network, units)},
        {"secrets", secrets_of(policy, units)},
        {"data_loss",
         {{"detect", policy.data_loss.detect},
          {"patterns", policy.data_loss.patterns},
          {"redact", policy.data_loss.redact}}},
        {"packages", {{"approved", policy.packages.approved}}},
        {"scan", {{"mode", to_string(policy.scan.mode)}, {"subprocess", to_string(policy.scan.subprocess)}}},
        {"risk", risk_of(policy.risk, units)},
        {"provisional", provisional_of(policy.provisional, units)},
        {"tenants", tenants_of(policy, units)},
        {"microvm", {{"accelerator", to_string(policy.microvm.accelerator)}}},
        {"remote",
         {{"url", policy.remote.url},
          {"token_env", policy.remote.token_env},
          {"ca", spelled(policy.remote.ca, units)},
          {"insecure", policy.remote.insecure}}},
    };
}

std::string dump(const Json& value) {
    try {
        return value.dump();
    } catch (const Json::type_error&) {
        throw PolicyError{"the policy holds text that is not UTF-8, so it cannot be written"};
    }
}

/// JSON's values are TOML's too, but for null and a raw DEL.
std::string toml_value(const Json& value) {
    if (value.is_null()) return R"("none")";
    if (!value.is_structured()) return sys::replace_all(dump(value), "\x7F", "\\u007F");
    std::vector<std::string> items;
    for (const auto& item : value.items())
        items.push_back((value.is_object() ? item.key() + " = " : "") + toml_value(item.value()));
    const auto list = sys::joined(items, ", ");
    return value.is_object() ? "{ " + list + " }" : "[" + list + "]";
}

std::string toml_key(const std::string& key) {
    const bool bare = !key.empty() && sys::lowercase(key).find_first_not_of(
                                          "abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string::npos;
    return bare ? key : toml_value(key);
}

void write_table(std::string& text, const std::string& name, const Json& table) {
    const bool has_values =
        std::any_of(table.begin(), table.end(), [](const Json& value) { return !value.is_object(); });
    if (has_values && !name.empty()) text += sys::format("\n[{}]\n", name);
    for (const auto& item : table.items()) {
        if (item.value().is_object()) {
            write_table(text, (name.empty() ? "" : name + ".") + toml_key(item.key()), item.value());
        } else {
            text += sys::format("{} = {}\n", toml_key(item.key()), toml_value(item.value()));
        }
    }
}

void add_keys(std::vector<std::pair<std::string, std::string>>& keys, const std::string& prefix,
              const Json& table) {
    for (const auto& item : table.items()) {
        if (item.value().is_object()) {
            add_keys(keys, prefix + toml_key(item.key()) + ".", item.value());
        } else {
            keys.emplace_back(prefix + toml_key(item.key()), toml_value(item.value()));
        }
    }
}

}  // namespace

std::string policy::to_spec(const ReadPath& path) {
    return path.host == path.at ? path.host.native() : path.host.native() + ":" + path.at.native();
}

std::vector<std::pair<std::string, std::string>> policy::list_keys(const Policy& policy) {
    std::vector<std::pair<std::string, std::string>> keys;
    add_keys(keys, "", document_of(policy, Units::words));
    return keys;
}

std::string Manifest::to_json() const {
    return dump({{"name", name},
                 {"read", paths_of(read)},
                 {"allow", rules_of(allow)},
                 {"secrets", secrets},
                 {"programs", programs},
                 {"packages", packages},
                 {"tier", spelled(tier, Units::numbers)},
                 {"may", may},
                 {"limits", limits_of(limits, Units::numbers)}});
}

std::string policy::to_toml(const NetworkRule& rule) {
    return toml_value(rule_of(rule));
}

std::string Policy::to_json() const {
    return dump(document_of(*this, Units::numbers));
}

std::string Policy::to_toml() const {
    std::string text;
    write_table(text, "", document_of(*this, Units::words));
    return text;
}

}  // namespace agentbox
