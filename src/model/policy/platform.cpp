#include "model/policy/platform.hpp"

#include <algorithm>

#include <agentbox/grants.hpp>
#include <agentbox/job.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "model/egress/rulebook.hpp"
#include "model/policy/checks.hpp"

namespace agentbox::policy {
namespace {

constexpr std::size_t longest_tenant_name = 80;  // It goes in the name of a cgroup.
constexpr std::size_t most_programs = 200;

std::vector<std::string> risk_factors() {
    std::vector<std::string> names;
    for (const auto& row : Risk{}.isolation) names.push_back(row.first);
    return names;
}

void check_known(const std::vector<std::string>& words, const std::vector<std::string>& known) {
    for (const auto& word : words) {
        if (std::ranges::count(known, word) == 0)
            throw PolicyError{
                sys::format("there is no {}; {}", sys::quoted(word), sys::suggest(word, known))};
    }
}

void check_risk(const Risk& risk) {
    sys::at_place("risk.tier", [&] { check_tier(risk.tier); });
    sys::at_place("risk.may", [&] { check_abilities(risk.may); });
    sys::at_place("risk.scan", [&] { check_known(risk.scan, risk_factors()); });
    sys::at_place("risk.isolation", [&] {
        for (const auto& row : risk.isolation) check_known({row.first}, risk_factors());
        if (risk.isolation.size() != risk_factors().size()) throw PolicyError{"give a level for each factor"};
    });
}

auto checking_limits_of(const std::string& table) {
    return [table](std::string_view key, const auto& value) {
        sys::at_place(sys::format("{}.{}", table, key), [&] { check_limit(key, value); });
    };
}

std::string comparable(std::string_view package) {
    auto name = sys::lowercase(package);
    std::ranges::replace_if(name, [](char letter) { return letter == '_' || letter == '.'; }, '-');
    return name;
}

}  // namespace

void check_tier(const std::optional<std::uint64_t>& tier) {
    if (tier && (*tier < 1 || *tier > 3)) throw PolicyError{"give 1, 2 or 3"};
}

void check_abilities(const std::vector<std::string>& may) {
    auto known = risk_factors();
    std::erase_if(known, [](const std::string& name) { return name.starts_with("tier_"); });
    check_known(may, known);
}

void check_programs(const std::vector<std::string>& programs) {
    if (programs.size() > most_programs) throw PolicyError{sys::format("more than {}", most_programs)};
    for (const auto& program : programs) {
        const bool is_name = program.find_first_of("/ ") == std::string::npos && !program.starts_with('.');
        if (program.empty() || program.find('\0') != std::string::npos ||
            program.find('*') != std::string::npos || !(is_name || program.starts_with('/')))
            throw PolicyError{sys::format(
                R"({} is not a program; give a name such as "git", or a whole path)", sys::quoted(program))};
    }
}

void check_packages(const std::vector<std::string>& packages) {
    for (const auto& package : packages) {
        if (package.empty() ||
            comparable(package).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-@/") !=
                std::string::npos ||
            package.find('@', 1) != std::string::npos)
            throw PolicyError{
                sys::format("{} is not a package's name; give it with no version", sys::quoted(package))};
    }
}

void check_tenant_name(const std::string& name) {
    if (name.empty() || name.size() > longest_tenant_name)
        throw PolicyError{
            sys::format("under [tenants], a tenant needs a name of 1 to {} bytes", longest_tenant_name)};
}

void check_platform(const Policy& policy) {
    sys::at_place("filesystem.programs", [&] { check_programs(policy.filesystem.programs); });
    sys::at_place("packages.approved", [&] { check_packages(policy.packages.approved); });
    if (policy.scan.subprocess == Scan::Mode::off)
        throw PolicyError{R"(scan.subprocess: give "flag" or "block")"};
    check_risk(policy.risk);
    for_each_provisional_limit(policy.provisional, checking_limits_of("provisional"));
    if (policy.provisional.store && !policy.observe.enabled)
        throw PolicyError{
            "provisional.store: an agent's standing rests on its violations, so it needs observe.enabled"};
    for (const auto& [name, quota] : policy.tenants) {
        check_tenant_name(name);
        for_each_quota(quota, checking_limits_of("tenants." + sys::escape_controls(name)));
    }
}

bool has_package(const std::vector<std::string>& packages, std::string_view name) {
    return std::ranges::count(packages, comparable(name), comparable) > 0;
}

}  // namespace agentbox::policy

void agentbox::Manifest::validate() const {
    using namespace policy;
    if (name.empty() || name.size() > bounds::label.bytes || !sys::is_utf8(name))
        throw PolicyError{
            sys::format("name: a tool needs one, of up to {} bytes of UTF-8", bounds::label.bytes)};
    if (read.size() > bounds::read_paths)
        throw PolicyError{
            sys::format("read: more than {} paths; name a folder that holds them", bounds::read_paths)};
    sys::at_place("allow", [&] { egress::check_rules(allow); });
    if (programs != std::vector<std::string>{"*"})
        sys::at_place("programs", [&] { check_programs(programs); });
    sys::at_place("packages", [&] { check_packages(packages); });
    for_each_limit(limits, checking_limits_of("limits"));
    if (limits.cgroup || limits.move_to_leaf)
        throw PolicyError{
            "limits: cgroup and move_to_leaf are for the operator's policy, and not for a tool"};
    sys::at_place("tier", [&] { check_tier(tier); });
    sys::at_place("may", [&] { check_abilities(may); });
}
