#include "base/protocol/hide_patterns.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "base/sys/text.hpp"

namespace agentbox::protocol {
namespace {

bool fits(const std::string& pattern, std::string_view name) {
    return ::fnmatch(pattern.c_str(), std::string{name}.c_str(), 0) == 0;
}

bool start_alike(const std::vector<std::string>& pattern, const std::vector<std::string_view>& parts) {
    const auto shared = static_cast<std::ptrdiff_t>(std::min(pattern.size(), parts.size()));
    return std::equal(pattern.begin(), pattern.begin() + shared, parts.begin(), fits);
}

}  // namespace

HidePatterns::HidePatterns(const std::vector<std::string>& patterns) {
    for (const auto& pattern : patterns) {
        auto parts = sys::split(pattern, "/");
        if (parts.size() == 1 && !pattern.starts_with('/')) {
            names_.emplace_back(parts.front());
        } else {
            std::erase(parts, ".");
            paths_.emplace_back(parts.begin(), parts.end());
        }
    }
}

bool HidePatterns::covers(const std::string& path) const {
    const auto parts = sys::split(path, "/");
    const auto is_named = [&](std::string_view part) {
        return std::ranges::any_of(names_, [&](const auto& name) { return fits(name, part); });
    };
    const auto leads_here = [&](const auto& pattern) {
        return pattern.size() <= parts.size() && start_alike(pattern, parts);
    };
    return std::ranges::any_of(parts, is_named) || std::ranges::any_of(paths_, leads_here);
}

bool HidePatterns::reaches_into(const std::string& folder) const {
    const auto parts = sys::split(folder, "/");
    const auto leads_in = [&](const auto& pattern) {
        return pattern.size() > parts.size() && start_alike(pattern, parts);
    };
    return !names_.empty() || std::ranges::any_of(paths_, leads_in);
}

std::vector<std::string> HidePatterns::seen_from(const std::string& folder) const {
    const auto parts = sys::split(folder, "/");
    std::vector<std::string> patterns;
    for (const auto& pattern : paths_) {
        if (parts.empty() || pattern.size() <= parts.size() || !start_alike(pattern, parts)) continue;
        auto& rest = patterns.emplace_back();
        for (auto part = parts.size(); part < pattern.size(); ++part) rest += "/" + pattern[part];
    }
    return patterns;
}

}  // namespace agentbox::protocol
