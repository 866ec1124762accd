#include "model/egress/rule_set.hpp"

#include <fnmatch.h>

#include <algorithm>

#include <agentbox/error.hpp>

#include <map>
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::egress {
namespace {

using net::Address;
using net::Reach;
using protocol::Rule;

constexpr std::size_t most_rules = 1000;

bool is_metadata(const std::string& host) {
    const auto address = Address::parse(host);
    return address ? reach_of(*address) == Reach::metadata : net::is_metadata_name(host);
}

Refusal refuse_metadata() {
    return {Rule::metadata_service, "it is a cloud's metadata service, which no rule can allow"};
}

Refusal lacking(Rule rule, std::string_view needed, bool in_policy) {
    return {rule, in_policy ? sys::format("it needs {} in network.allow", needed)
                            : sys::format("the session has been tightened, and no longer has {}", needed)};
}

std::string with_scheme(const Destination& to, Protocol protocol) {
    constexpr std::array schemes{"", "http://", "tcp://"};
    return schemes.at(static_cast<std::size_t>(protocol)) + to.to_text();
}

/// If the rule that matched names this very host, a second one beside it would undo its narrowing.
std::string advice_for_internal(const Destination& to, const RuleSet::Entry* matched) {
    if (matched != nullptr && matched->pattern.host == to.host && !matched->rule.public_only)
        return "its rule in network.allow needs internal = true";
    return sys::format(R"(it needs {{ host = "{}", internal = true }} in network.allow)",
                       with_scheme(to, matched != nullptr ? matched->pattern.protocol : Protocol::https));
}

/// Whether some server could resolve the path to one outside its prefix, as with an encoded "..".
bool may_traverse(std::string path) {
    for (int round = 0; round < 3; ++round) path = percent_decoded(path);
    return percent_decoded(path) != path || !sys::is_utf8(path) || path.find('\0') != std::string::npos ||
           std::ranges::any_of(sys::split(path, "/\\"), [](std::string_view part) {
               return sys::trim(part.substr(0, part.find_first_of(";?#"))) == "..";
           });
}

bool covers(const std::string& pattern, const std::string& path) {
    // Some servers drop what follows one of these characters, which may be the part that matched the
    // pattern's end.
    const bool may_end_early = percent_decoded(path).find_first_of(";?#") != std::string::npos;
    if (pattern.find('*') != std::string::npos)
        return ::fnmatch(pattern.c_str(), path.c_str(), 0) == 0 &&
               (!may_end_early || pattern.find('*') + 1 == pattern.size());
    return path.starts_with(pattern) &&
           (pattern.ends_with('/') || path.size() == pattern.size() || path[pattern.size()] == '/');
}

bool fits(const NetworkRule& rule, const RequestInfo& request) {
    const auto path = request.target.substr(0, request.target.find('?'));
    const auto is_method = [&](const auto& method) { return sys::uppercase(method) == request.method; };
    const auto is_path = [&](const auto& pattern) { return covers(pattern, path); };
    if (rule.methods.empty() && rule.paths.empty()) return true;
    return !request.has_override && (rule.methods.empty() || std::ranges::any_of(rule.methods, is_method)) &&
           (rule.paths.empty() || (std::ranges::any_of(rule.paths, is_path) && !may_traverse(path)));
}

Handling handling_of(const NetworkRule& rule, const HostPattern& pattern) {
    if (pattern.protocol == Protocol::tcp) return Handling::raw;
    return rule.inspect ? Handling::http : Handling::tls_name;
}

void check_rule(const NetworkRule& rule, const HostPattern& pattern) {
    const auto require = [&](bool holds, std::string_view advice) {
        if (!holds) throw PolicyError{sys::format(R"("{}" {})", sys::escape_controls(rule.host), advice)};
    };
    require(!is_metadata(pattern.host), "is a cloud's metadata service, which no rule can allow");
    require(!rule.internal || pattern.host != "*",
            "means the public internet, so it cannot be internal; name the hosts");
    require(!rule.internal || !rule.public_only, "cannot be both internal and public_only");
    require(rule.inspect || pattern.protocol != Protocol::http,
            "has no TLS to pass through; leave out inspect");
    require(handling_of(rule, pattern) == Handling::http || (rule.methods.empty() && rule.paths.empty()),
            "is not inspected, so its methods and paths cannot be narrowed");
    for (const auto& method : rule.methods)
        require(!method.empty() && sys::uppercase(method).find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ-") ==
                                       std::string::npos,
                R"(has a method that is not one word; write methods = ["GET", "HEAD"])");
    for (const auto& path : rule.paths) {
        const auto is_plain = [](char letter) {
            return letter > ' ' && letter < '\x7F' &&
                   std::string_view{"?#[\\"}.find(letter) == std::string_view::npos;
        };
        require(path.starts_with('/') && std::ranges::all_of(path, is_plain) && !may_traverse(path),
                R"(has a bad path; write each as a URL has it, with no query, like "/v1" or "/files/*.whl")");
    }
}

}  // namespace

void check_rules(const std::vector<NetworkRule>& rules) {
    if (rules.size() > most_rules)
        throw PolicyError{sys::format("more than {} rules; use a wildcard", most_rules)};
    std::map<std::string, Handling> handlings;
    for (const auto& rule : rules) {
        const auto pattern = HostPattern::parse(rule.host);
        check_rule(rule, pattern);
        const auto place = net::with_port(pattern.host, pattern.port());
        const auto handling = handling_of(rule, pattern);
        if (handlings.try_emplace(place, handling).first->second != handling)
            throw PolicyError{sys::format("two rules for {} would read it differently; keep one", place)};
    }
}

RuleSet::List RuleSet::parsed(const std::vector<NetworkRule>& rules) {
    List list;
    for (const auto& rule : rules) list.push_back({rule, HostPattern::parse(rule.host)});
    return list;
}

std::vector<const RuleSet::Entry*> RuleSet::closest(const List& list, const Destination& to) {
    std::vector<const Entry*> found;
    std::size_t best = 1;
    for (const auto& entry : list) {
        const auto closeness = entry.pattern.port() == to.port ? entry.pattern.closeness(to.host) : 0;
        if (closeness > best) found.clear();
        if (closeness >= best) found.push_back(&entry);
        best = std::max(best, closeness);
    }
    return found;
}

bool RuleSet::overlaps(const NetworkRule& rule) const {
    const auto other = HostPattern::parse(rule.host);
    return std::ranges::all_of(lists_, [&](const List& list) {
        return std::ranges::any_of(list, [&](const Entry& entry) {
            const auto& own = entry.pattern;
            return own.port() == other.port() && own.closeness(other.host) + other.closeness(own.host) > 0;
        });
    });
}

bool RuleSet::knows(std::string_view host) const {
    return std::ranges::all_of(lists_, [&](const List& list) {
        return std::ranges::any_of(list,
                                   [&](const Entry& entry) { return entry.pattern.closeness(host) > 0; });
    });
}

bool RuleSet::names(const Destination& to) const {
    return std::ranges::all_of(lists_, [&](const List& list) {
        return std::ranges::any_of(closest(list, to), [](const Entry* entry) {
            return entry->pattern.host != "*" && !entry->rule.public_only;
        });
    });
}

std::optional<Refusal> RuleSet::judge_connection(const Destination& to, Protocol protocol) const {
    if (is_metadata(to.host)) return refuse_metadata();
    for (const auto& list : lists_) {
        if (closest(list, to).empty())
            return lacking(Rule::host_not_allowed, '"' + with_scheme(to, protocol) + '"',
                           &list == &lists_.front());
    }
    const auto address = Address::parse(to.host);
    return address ? judge_address(to, *address) : std::nullopt;
}

Handling RuleSet::handling(const Destination& to) const {
    auto handling = Handling::raw;
    for (const auto& list : lists_) {
        for (const auto* entry : closest(list, to))
            handling = std::max(handling, handling_of(entry->rule, entry->pattern));
    }
    return handling;
}

bool RuleSet::is_inspected(const Destination& to) const {
    return std::ranges::all_of(closest(lists_.front(), to), [](const Entry* entry) {
        return handling_of(entry->rule, entry->pattern) == Handling::http;
    });
}

std::optional<Refusal> RuleSet::judge_request(const Destination& to, const RequestInfo& request) const {
    if (auto refusal = judge_connection(to, request.protocol)) return refusal;
    const auto wanted = with_scheme(to, request.protocol);
    for (const auto& list : lists_) {
        auto entries = closest(list, to);
        std::erase_if(entries, [&](const Entry* entry) {
            return entry->pattern.protocol != request.protocol && entry->pattern.protocol != Protocol::tcp;
        });
        if (entries.empty())
            return lacking(Rule::host_not_allowed, '"' + wanted + '"', &list == &lists_.front());
        if (std::ranges::any_of(entries, [&](const Entry* entry) { return fits(entry->rule, request); }))
            continue;
        const auto path = request.target.substr(0, request.target.find('?'));
        if (request.has_override || may_traverse(path))
            return Refusal{Rule::request_not_allowed,
                           "its rule is narrowed, so the method and path must be given plainly"};
        return lacking(Rule::request_not_allowed,
                       sys::format(R"({{ host = "{}", methods = ["{}"], paths = ["{}"] }})", wanted,
                                   request.method, path),
                       &list == &lists_.front());
    }
    return std::nullopt;
}

std::optional<Refusal> RuleSet::judge_address(const Destination& to, const Address& address,
                                              bool is_own) const {
    const auto reach = reach_of(address);
    if (reach == Reach::metadata) return refuse_metadata();
    if (reach == Reach::everywhere && !is_own) return std::nullopt;
    const auto is_marked = [](const Entry* entry) { return entry->rule.internal; };
    const auto is_named = [text = address.to_text(), &to](const Entry& entry) {
        return entry.pattern.host == text && entry.pattern.port() == to.port && !entry.rule.public_only;
    };
    const auto entries = closest(lists_.front(), to);
    if (names(to) &&
        (std::ranges::any_of(entries, is_marked) || std::ranges::any_of(lists_.front(), is_named)))
        return std::nullopt;
    return Refusal{
        Rule::internal_address,
        sys::format("its address is {}, so {}", reach == Reach::everywhere ? "this host's own" : "internal",
                    advice_for_internal(to, entries.empty() ? nullptr : entries.front()))};
}

}  // namespace agentbox::egress
