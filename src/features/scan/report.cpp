#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "base/sys/format.hpp"
#include "features/scan/judge.hpp"

namespace agentbox {
namespace {

std::vector<std::string_view> names_of(const std::vector<Finding::Category>& categories) {
    std::vector<std::string_view> names;
    names.reserve(categories.size());
    for (const auto category : categories) names.push_back(to_string(category));
    return names;
}

}  // namespace

std::string_view to_string(Finding::Category category) {
    constexpr std::array names{"network",     "path",     "subprocess", "install",
                               "obfuscation", "resource", "credential", "unparsed"};
    return names.at(static_cast<std::size_t>(category));
}

std::string_view to_string(Finding::Action action) {
    return action == Finding::Action::block ? "block" : "flag";
}

std::string scanning::describe(const Finding& finding) {
    return sys::format("line {}: {}. {}", finding.line, finding.reason, finding.hint);
}

bool ScanReport::blocks() const {
    return std::ranges::count(findings, Finding::Action::block, &Finding::action) > 0;
}

std::string ScanReport::to_text() const {
    std::string text;
    for (const auto& finding : findings)
        text += sys::format("{:<6}{:<12}{}\n", to_string(finding.action), to_string(finding.category),
                            scanning::describe(finding));
    return text + sys::format("{} finding{}. Read as {}, with the rules for {}.\n", findings.size(),
                              findings.size() == 1 ? "" : "s", method == "parser" ? "a syntax tree" : method,
                              sys::joined(names_of(rules), ", "));
}

std::string ScanReport::to_json() const {
    using Json = nlohmann::ordered_json;
    Json list = Json::array();
    for (const auto& [category, action, line, reason, hint] : findings) {
        list.push_back({{"category", to_string(category)},
                        {"action", to_string(action)},
                        {"line", line},
                        {"reason", reason},
                        {"hint", hint}});
    }
    return Json{{"findings", list},
                {"method", method},
                {"rules", names_of(rules)},
                {"approved", approved ? Json(*approved) : Json{}}}
        .dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace agentbox
