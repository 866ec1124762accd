#include "model/policy/narrowing.hpp"

#include <algorithm>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "model/policy/platform.hpp"

namespace agentbox::policy {
namespace {

auto strength(Isolation level) {
    return std::ranges::find(policy::weakest_first, level) - policy::weakest_first.begin();
}

}  // namespace

std::vector<std::string> restrict_programs(Filesystem& filesystem, const std::vector<std::string>& programs) {
    std::vector<std::string> kept;
    std::vector<std::string> lacking;
    for (const auto& program : programs) {
        const bool is_allowed =
            filesystem.execute == Execute::all || std::ranges::count(filesystem.programs, program) > 0;
        (is_allowed ? kept : lacking).push_back(program);
    }
    filesystem.execute = Execute::runtime;
    filesystem.programs = std::move(kept);
    return lacking;
}

void take_stricter_walls(Policy& policy, const Policy& other) {
    for (const auto& pattern : other.filesystem.hide) add_once(policy.filesystem.hide, pattern);
    policy.warm = policy.warm && other.warm;
    policy.filesystem.proc = policy.filesystem.proc && other.filesystem.proc;
    auto& [enabled, reads, stop_on] = policy.observe;
    enabled = enabled || other.observe.enabled;
    reads = reads || other.observe.reads;
    lower(stop_on, other.observe.stop_on);
}

void take_stricter_risk(Risk& risk, const Risk& other) {
    for (const auto& factor : other.scan) add_once(risk.scan, factor);
    for (const auto& [factor, level] : other.isolation) {
        if (level != Isolation::remote)  // To be here is to have met that.
            risk.isolation[factor] = std::ranges::max(risk.isolation[factor], level, {}, strength);
    }
}

std::vector<std::string> risk_factors(const Policy& policy) {
    const Risk& risk = policy.risk;
    if (!risk.tier && risk.may.empty()) return {};
    auto factors = risk.may;
    if (risk.tier) add_once(factors, sys::format("tier_{}", *risk.tier));
    if (!policy.network.allow.empty()) add_once(factors, "network");
    if (!policy.packages.approved.empty()) add_once(factors, "install");
    return factors;
}

bool is_emulated_under_risk(const Policy& policy) {
    return policy.microvm.accelerator == Accelerator::emulated && !risk_factors(policy).empty();
}

Policy for_risk(Policy policy) {
    const Risk& risk = policy.risk;
    auto least = policy::weakest_first.front();
    bool needs_scan = risk.tier >= 2U;
    for (const auto& factor : risk_factors(policy)) {
        least = std::ranges::max(least, risk.isolation.at(factor), {}, strength);
        needs_scan = needs_scan || std::ranges::count(risk.scan, factor) > 0;
    }
    std::erase_if(policy.isolation, [&](Isolation level) { return strength(level) < strength(least); });
    if (policy.isolation.empty()) policy.isolation = {least};
    if (needs_scan && policy.scan.mode == Scan::Mode::off) policy.scan.mode = Scan::Mode::block;
    return policy;
}

Policy for_provisional(Policy policy) {
    const Provisional& tighter = policy.provisional;
    lower(policy.limits.timeout, tighter.timeout);
    lower(policy.limits.cpus, tighter.cpus);
    lower(policy.limits.memory, tighter.memory);
    lower(policy.limits.processes, tighter.processes);
    if (!tighter.network) {
        policy.network.allow.clear();
        policy.secrets.clear();
    }
    policy.observe.enabled = policy.observe.reads = true;
    lower(policy.observe.stop_on, {Severity::critical});
    return policy;
}

Policy for_tenant(Policy policy, const std::string& tenant) {
    if (tenant.empty()) throw PolicyError{"tenant: the policy has [tenants], so a call must name one"};
    sys::at_place("tenant", [&] { policy::check_tenant_name(tenant); });
    auto row = policy.tenants.find(tenant);
    if (row == policy.tenants.end()) row = policy.tenants.find("*");
    if (row == policy.tenants.end())
        throw PolicyError{
            sys::format(R"(tenant: the policy has no quota for {}; add one, or [tenants."*"] for all)",
                        sys::quoted(tenant))};
    const Quota quota = row->second;
    policy.tenants = {{tenant, quota}};
    lower(policy.limits.cpus, quota.cpus);
    lower(policy.limits.memory, quota.memory);
    lower(policy.limits.processes, quota.processes);
    if (quota.cpus) policy.limits.require_cgroups = true;  // Or a lack of the cpu controller would only warn.
    return policy;
}

Grant derive(const Policy& ceiling, const Manifest* tool, bool is_provisional,
             const std::optional<std::string>& tenant, Sources* steps) {
    Grant grant = tool != nullptr ? intersect(ceiling, *tool) : Grant{ceiling};
    const auto note = [&](const std::string& name) {
        if (steps != nullptr) steps->emplace_back(name, grant.policy);
    };
    if (tool != nullptr) note("tool " + tool->name);
    // Before the next step takes the network away, so that a provisional agent never gets a weaker level.
    grant.policy = for_risk(std::move(grant.policy));
    note(sys::format("risk: {}", sys::joined(risk_factors(grant.policy), ", ")));
    if (is_provisional) {
        grant.policy = for_provisional(std::move(grant.policy));
        note("provisional");
    }
    if (tenant) {
        grant.policy = for_tenant(std::move(grant.policy), *tenant);
        note("tenant " + *tenant);
    }
    return grant;
}

Policy walls_only(const Policy& policy) {
    Policy bare = for_risk(policy);
    bare.scan = {};
    if (!is_emulated_under_risk(policy)) bare.risk = {};
    bare.provisional = {};
    bare.tenants.clear();
    return bare;
}

}  // namespace agentbox::policy
