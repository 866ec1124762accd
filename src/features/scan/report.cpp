#include <algorithm>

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

}  // namespace agentbox
