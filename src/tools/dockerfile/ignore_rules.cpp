#include "tools/dockerfile/ignore_rules.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/sys/text.hpp"

namespace agentbox::dockerfile {
namespace {

struct PatternMatch {
    bool covers = false;  ///< The pattern matches the path, or a folder around it.
    bool may_match_inside = false;
};

/// Follows every way to match at once, so that many "**" cost no more than one.
PatternMatch match_pattern(const std::vector<std::string>& pattern, std::string_view path) {
    std::set<std::size_t> reached{0};
    for (const auto part : sys::split(path, "/")) {
        std::set<std::size_t> next;
        for (auto each = reached.begin(); each != reached.end() && *each < pattern.size(); ++each) {
            if (pattern[*each] == "**") {
                reached.insert(*each + 1);  // It may stand for no folder at all.
                next.insert(*each);
                if (*each + 1 == pattern.size()) return {true, true};
            } else if (::fnmatch(pattern[*each].c_str(), std::string{part}.c_str(), 0) == 0) {
                next.insert(*each + 1);
            }
        }
        if (next.contains(pattern.size())) return {true, true};
        reached = std::move(next);
    }
    return {false, !reached.empty()};
}

}  // namespace

IgnoreRules::IgnoreRules(std::string_view bytes) {
    const auto text = sys::plain_text(bytes);
    for (auto line : sys::split(text, "\n")) {
        if (line.starts_with('#')) continue;
        line = sys::trim(line);
        Rule rule{{}, line.starts_with('!')};
        const std::string pattern =
            std::filesystem::path{sys::trim(line.substr(rule.is_exception ? 1 : 0))}.lexically_normal();
        for (const auto part : sys::split(pattern, "/")) {
            // Docker takes "**.log" for "**/*.log".
            const bool is_joined = part.starts_with("**") && part.size() > 2;
            if (is_joined) rule.parts.emplace_back("**");
            rule.parts.emplace_back(part.substr(is_joined ? 1 : 0));
        }
        if (!rule.parts.empty() && pattern != ".") rules_.push_back(std::move(rule));
    }
}

bool IgnoreRules::ignores(std::string_view path) const {
    const auto last = std::find_if(rules_.rbegin(), rules_.rend(),
                                   [&](const Rule& rule) { return match_pattern(rule.parts, path).covers; });
    return last != rules_.rend() && !last->is_exception;
}

bool IgnoreRules::may_keep_part_of(std::string_view folder) const {
    return std::ranges::any_of(rules_, [&](const Rule& rule) {
        return rule.is_exception && match_pattern(rule.parts, folder).may_match_inside;
    });
}

}  // namespace agentbox::dockerfile
