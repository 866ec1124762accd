// A Policy as JSON or TOML. Every key is written, so that the text keeps its meaning if a default changes.

#include "model/policy/write.hpp"

#include <algorithm>
#include <map>

#include <agentbox/error.hpp>
#include <agentbox/grants.hpp>

#include <nlohmann/json.hpp>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "model/policy/document.hpp"
#include "model/policy/narrowing.hpp"

namespace agentbox {
namespace {

using Json = nlohmann::ordered_json;
using policy::DocumentWriter;
using policy::toml_value;
using policy::Units;

Json document_of(const Policy& policy, Units units) {
    return DocumentWriter{units}.write_keys(policy, {{"version", 1}, {"preset", to_string(policy.preset())}});
}

std::string dump(const Json& value) {
    try {
        return value.dump();
    } catch (const Json::type_error&) {
        throw PolicyError{"the policy holds text that is not UTF-8, so it cannot be written"};
    }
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

/// JSON values are also valid TOML, except for null and a raw DEL.
std::string policy::toml_value(const Json& value) {
    if (value.is_null()) return R"("none")";
    if (!value.is_structured()) return sys::replace_all(dump(value), "\x7F", "\\u007F");
    std::vector<std::string> items;
    for (const auto& item : value.items())
        items.push_back((value.is_object() ? item.key() + " = " : "") + toml_value(item.value()));
    const auto list = sys::joined(items, ", ");
    return value.is_object() ? "{ " + list + " }" : "[" + list + "]";
}

std::string policy::to_spec(const ReadPath& path) {
    return path.host == path.at ? path.host.native() : path.host.native() + ":" + path.at.native();
}

std::vector<std::pair<std::string, std::string>> policy::list_keys(const Policy& policy) {
    std::vector<std::pair<std::string, std::string>> keys;
    add_keys(keys, "", document_of(policy, Units::words));
    return keys;
}

std::string Manifest::to_json() const {
    return dump(DocumentWriter{Units::numbers}.write(*this));
}

std::string policy::to_toml(const NetworkRule& rule) {
    return toml_value(DocumentWriter{Units::words}.write(rule));
}

std::string Policy::to_json() const {
    return dump(document_of(*this, Units::numbers));
}

std::string Policy::to_toml() const {
    std::string text;
    write_table(text, "", document_of(*this, Units::words));
    return text;
}

Explanation explain(const Policy& ceiling, const Subject& subject, const Sources& sources) {
    ceiling.validate();
    Sources snapshots{{"default", Policy{}},
                      {sys::format("preset {}", to_string(ceiling.preset())), Policy{ceiling.preset()}}};
    snapshots.insert(snapshots.end(), sources.begin(), sources.end());
    snapshots.emplace_back("policy", ceiling);
    Explanation explanation{policy::derive(ceiling, subject.tool ? &*subject.tool : nullptr,
                                           subject.provisional, subject.tenant, &snapshots)};

    std::map<std::string, Explanation::Row> latest;
    for (const auto& [origin, policy] : snapshots) {
        for (auto& [key, value] : policy::list_keys(policy)) {
            if (latest[key].value != value) latest[key] = {key, value, origin};
        }
    }
    for (const auto& entry : policy::list_keys(explanation.grant.policy))
        explanation.origins.push_back(latest.at(entry.first));
    return explanation;
}

std::string Explanation::to_text() const {
    std::string text;
    for (const auto& [key, value, origin] : origins)
        text +=
            sys::format("{:<56} # {}\n", sys::format("{} = {}", key, value), sys::escape_controls(origin));
    for (const auto& line : grant.withheld) text += sys::format("# withheld: {}\n", line);
    return text;
}

std::string Explanation::to_json() const {
    auto list = nlohmann::json::array();
    for (const auto& [key, value, origin] : origins)
        list.push_back({{"key", key}, {"value", value}, {"origin", origin}});
    return nlohmann::json{{"policy", nlohmann::json::parse(grant.policy.to_json())},
                          {"origins", list},
                          {"withheld", grant.withheld}}
        .dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

}  // namespace agentbox
