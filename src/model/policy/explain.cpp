#include <algorithm>
#include <map>

#include <agentbox/grants.hpp>

#include <nlohmann/json.hpp>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "model/policy/narrowing.hpp"
#include "model/policy/write.hpp"

namespace agentbox {

Explanation explain(const Policy& ceiling, const Subject& subject, const Sources& sources) {
    ceiling.validate();
    Sources stages{{"default", Policy{}},
                   {sys::format("preset {}", to_string(ceiling.preset())), Policy{ceiling.preset()}}};
    stages.insert(stages.end(), sources.begin(), sources.end());
    stages.emplace_back("policy", ceiling);
    Explanation explanation{policy::derive(ceiling, subject.tool ? &*subject.tool : nullptr,
                                           subject.provisional, subject.tenant, &stages)};

    std::map<std::string, Explanation::Row> latest;
    for (const auto& [origin, policy] : stages) {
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
