#pragma once

#include <array>

#include <agentbox/policy.hpp>

// Checking [scan], [packages], [risk], [provisional] and [tenants].
namespace agentbox::policy {

/// A server is given the risk, and chooses a level for it.
inline constexpr std::array weakest_first{Isolation::process, Isolation::container, Isolation::wasm,
                                          Isolation::gvisor,  Isolation::microvm,   Isolation::remote};

/// Calls `visit(key, member)` for each number in [provisional].
template <class SomeProvisional, class Visitor>
void for_each_provisional_limit(SomeProvisional& provisional, const Visitor& visit) {
    visit("promote_after", provisional.promote_after);
    visit("budget", provisional.budget);
    visit("timeout", provisional.timeout);
    visit("cpus", provisional.cpus);
    visit("memory", provisional.memory);
    visit("processes", provisional.processes);
}

template <class SomeQuota, class Visitor>
void for_each_quota(SomeQuota& quota, const Visitor& visit) {
    visit("cpus", quota.cpus);
    visit("memory", quota.memory);
    visit("processes", quota.processes);
    visit("concurrency", quota.concurrency);
}

// Each throws PolicyError.
void check_tier(const std::optional<std::uint64_t>& tier);
void check_abilities(const std::vector<std::string>& may);
void check_programs(const std::vector<std::string>& programs);
void check_packages(const std::vector<std::string>& packages);
void check_tenant_name(const std::string& name);
void check_platform(const Policy& policy);

/// As registries compare names.
bool has_package(const std::vector<std::string>& packages, std::string_view name);

}  // namespace agentbox::policy
