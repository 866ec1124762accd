#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include <agentbox/grants.hpp>

// Each step from the operator's ceiling to a call's policy. None of them widens.
namespace agentbox::policy {

/// An empty optional is no limit.
template <class Value>
void lower(std::optional<Value>& limit, const std::optional<Value>& other) {
    if (other && (!limit || *other < *limit)) limit = other;
}

template <class Value>
void add_once(std::vector<Value>& list, const std::type_identity_t<Value>& value) {
    if (std::ranges::count(list, value) == 0) list.push_back(value);
}

/// Leaves executable only what `programs` has too. Returns those of them that are not.
std::vector<std::string> restrict_programs(Filesystem& filesystem, const std::vector<std::string>& programs);

/// Takes the stricter side of what is hidden, warm starts, /proc and observing.
void take_stricter_walls(Policy& policy, const Policy& other);

/// Takes the stronger level for each factor, and the scans of both.
void take_stricter_risk(Risk& risk, const Risk& other);

/// Raises the level and turns on the scan, as [risk] requires.
Policy for_risk(Policy policy);

/// Those that apply, by their names in risk.isolation.
std::vector<std::string> risk_factors(const Policy& policy);

/// Then a microVM does not count: emulation is no boundary.
bool is_emulated_under_risk(const Policy& policy);

Policy for_provisional(Policy policy);

/// Its [tenants] has that one alone. Throws PolicyError if the policy has no quota for it.
Policy for_tenant(Policy policy, const std::string& tenant);

/// All the steps that apply. Each is added to `steps`, if that is given.
Grant derive(const Policy& ceiling, const Manifest* tool, bool is_provisional,
             const std::optional<std::string>& tenant, Sources* steps = nullptr);

/// For our own programs, which test the walls themselves: no scan, standing or tenant comes first.
Policy walls_only(const Policy& policy);

}  // namespace agentbox::policy
