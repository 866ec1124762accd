#include "model/egress/intersection.hpp"

#include <algorithm>
#include <map>

#include "base/sys/text.hpp"
#include "model/egress/rule_set.hpp"

namespace agentbox::egress {
namespace {

using Words = std::vector<std::string>;

/// Whether `outer` allows every path that `inner` allows. When unsure, it says no.
bool path_is_within(const std::string& inner, const std::string& outer) {
    const auto fixed = inner.substr(0, inner.find('*'));
    if (inner == outer) return true;
    if (const auto star = outer.find('*'); star != std::string::npos)
        return star + 1 == outer.size() && fixed.starts_with(outer.substr(0, star));
    return fixed.starts_with(outer.ends_with('/') ? outer : outer + "/");
}

bool is_internal_address(const std::string& host) {
    const auto address = net::Address::parse(host);
    return address && reach_of(*address) != net::Reach::everywhere;
}

bool is_same_method(const std::string& one, const std::string& other) {
    return sys::uppercase(one) == sys::uppercase(other);
}

/// Intersects two lists, where an empty list allows anything. Returns nothing if they have nothing in common.
std::optional<Words> common(const Words& one, const Words& other, decltype(path_is_within) is_within) {
    if (one.empty() || other.empty()) return one.empty() ? other : one;
    Words both;
    for (const auto& [from, against] : {std::pair{&one, &other}, std::pair{&other, &one}}) {
        for (const auto& word : *from) {
            const auto covers = [&](const std::string& outer) { return is_within(word, outer); };
            if (std::ranges::any_of(*against, covers) && std::ranges::none_of(both, covers))
                both.push_back(word);
        }
    }
    return both.empty() ? std::nullopt : std::optional{both};
}

std::optional<NetworkRule> common(const Destination& place, const RuleSet::Entry& one,
                                  const RuleSet::Entry& other) {
    const auto protocol =
        one.pattern.protocol == Protocol::tcp ? other.pattern.protocol : one.pattern.protocol;
    const auto methods = common(one.rule.methods, other.rule.methods, is_same_method);
    const auto paths = common(one.rule.paths, other.rule.paths, path_is_within);
    if (!methods || !paths || (other.pattern.protocol != protocol && other.pattern.protocol != Protocol::tcp))
        return std::nullopt;
    // A rule that names an internal address opens it, and "*" does not.
    if (is_internal_address(place.host) && one.pattern.host != other.pattern.host) return std::nullopt;
    const auto reads = [](const RuleSet::Entry& each) {
        return each.pattern.protocol != Protocol::tcp && each.rule.inspect;
    };
    NetworkRule rule{HostPattern{protocol, place.host, place.port}.to_text()};
    rule.methods = *methods;
    rule.paths = *paths;
    rule.internal = one.rule.internal && other.rule.internal;
    // Only the proxy can tell whether a public address is the host's own, which "*" does not open either.
    rule.public_only = one.rule.public_only || other.rule.public_only ||
                       (net::Address::parse(place.host) && one.pattern.host != other.pattern.host);
    rule.inspect = protocol == Protocol::tcp || reads(one) || reads(other);
    return rule;
}

}  // namespace

std::vector<NetworkRule> intersect(const std::vector<NetworkRule>& one,
                                   const std::vector<NetworkRule>& other) {
    const auto first = RuleSet::parsed(one);
    const auto second = RuleSet::parsed(other);
    std::map<std::pair<std::string, std::uint16_t>, std::vector<NetworkRule>> by_place;
    for (const auto* list : {&first, &second}) {
        for (const auto& entry : *list) {
            const Destination place{entry.pattern.host, entry.pattern.port()};
            if (by_place.contains({place.host, place.port})) continue;
            for (const auto* own : RuleSet::closest(first, place)) {
                for (const auto* theirs : RuleSet::closest(second, place)) {
                    auto& rules = by_place[{place.host, place.port}];
                    const auto rule = common(place, *own, *theirs);
                    if (rule && std::ranges::count(rules, *rule) == 0) rules.push_back(*rule);
                }
            }
        }
    }
    std::vector<NetworkRule> both;
    for (const auto& entry : by_place) {
        // If the lists allow nothing in common for a name, a wildcard that covers it would open it. So that
        // wildcard is dropped.
        const auto would_open = [&](const auto& closed) {
            return closed.second.empty() && closed.first.second == entry.first.second &&
                   HostPattern{.host = entry.first.first}.closeness(closed.first.first) > 0 &&
                   !is_internal_address(closed.first.first);
        };
        if (std::ranges::none_of(by_place, would_open))
            std::ranges::copy(entry.second, std::back_inserter(both));
    }
    return both;
}

}  // namespace agentbox::egress
