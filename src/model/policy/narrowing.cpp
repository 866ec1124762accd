#include "model/policy/narrowing.hpp"

#include <algorithm>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "model/policy/keys.hpp"

namespace agentbox::policy {
namespace {

/// Lowers each limit to the key of `caps` that has its name, if there is one.
template <class Table>
void cap_limits(Limits& limits, const Table& caps) {
    schema::for_each_field<Table>([&](const auto& cap) {
        schema::for_each_field<Limits>([&](const auto& limit) {
            if constexpr (requires { lower(limits.*limit.member, caps.*cap.member); }) {
                if (std::string_view{cap.name} == limit.name) lower(limits.*limit.member, caps.*cap.member);
            }
        });
    });
}

/// Applies the tenant's quota, and removes all other [tenants]. Throws PolicyError if there is no quota.
Policy for_tenant(Policy policy, const std::string& tenant) {
    if (tenant.empty()) throw PolicyError{"tenant: the policy has [tenants], so a call must name one"};
    sys::at_place("tenant", [&] { check_tenant(tenant, {}); });
    auto row = policy.tenants.find(tenant);
    if (row == policy.tenants.end()) row = policy.tenants.find("*");
    if (row == policy.tenants.end())
        throw PolicyError{
            sys::format(R"(tenant: the policy has no quota for {}; add one, or [tenants."*"] for all)",
                        sys::quoted(tenant))};
    const Quota quota = row->second;
    policy.tenants = {{tenant, quota}};
    cap_limits(policy.limits, quota);
    // A missing cpu controller must fail, not just warn.
    if (quota.cpus) policy.limits.require_cgroups = true;
    return policy;
}

}  // namespace

Policy for_image(Policy policy) {
    if (policy.filesystem.image) return policy;
    if (std::exchange(policy.image_user, false) && policy.user == "root") policy.user = "sandbox";
    if (policy.preset() == Preset::task) policy.filesystem.writable_root = false;
    return policy;
}

std::vector<std::string> risk_factors(const Policy& policy) {
    const Risk& risk = policy.risk;
    if (!risk.tier && risk.may.empty()) return {};
    auto factors = risk.may;
    const auto add = [&](const std::string& factor) {
        if (std::ranges::count(factors, factor) == 0) factors.push_back(factor);
    };
    if (risk.tier) add(sys::format("tier_{}", *risk.tier));
    if (!policy.network.allow.empty()) add("network");
    if (!policy.filesystem.write.empty()) add("write");
    const Policy granted = for_image(policy);
    if (!policy.packages.approved.empty() || grants_root(granted) || granted.filesystem.writable_root)
        add("install");
    return factors;
}

bool is_emulated_under_risk(const Policy& policy) {
    return policy.microvm.accelerator == Accelerator::emulated && !risk_factors(policy).empty();
}

Policy for_risk(Policy policy) {
    const Risk& risk = policy.risk;
    auto least = Isolation::process;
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
    cap_limits(policy.limits, policy.provisional);
    if (!policy.provisional.network) {
        policy.network.allow.clear();
        policy.secrets.clear();
    }
    policy.filesystem.write.clear();
    policy.observe.enabled = policy.observe.reads = true;
    lower(policy.observe.stop_on, {Severity::critical});
    return policy;
}

Grant derive(const Policy& ceiling, const Manifest* tool, bool is_provisional,
             const std::optional<std::string>& tenant, Sources* snapshots) {
    Grant grant = tool != nullptr ? intersect(ceiling, *tool) : Grant{ceiling};
    const auto note = [&](const std::string& name) {
        if (snapshots != nullptr) snapshots->emplace_back(name, grant.policy);
    };
    if (tool != nullptr) note("tool " + tool->name);
    // Apply risk before for_provisional() removes the network, so the agent never gets a weaker level.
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
