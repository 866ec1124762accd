#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/grants.hpp>

// Each step from the operator's policy, which is the ceiling, to a call's policy. None of them widens.
namespace agentbox::policy {

/// Orders the levels. `remote` satisfies any risk, since the server gets the risk and chooses a level.
inline auto strength(Isolation level) {
    using enum Isolation;
    constexpr std::array weakest_first{process, container, wasm, gvisor, microvm, remote};
    return std::ranges::find(weakest_first, level) - weakest_first.begin();
}

/// Lowers `limit` to `other`. All narrowing of limits goes through here. An empty optional is no limit.
template <class Value>
void lower(std::optional<Value>& limit, const std::optional<Value>& other) {
    if (other && (!limit || *other < *limit)) limit = other;
}

/// Takes away what the `task` preset grants only with an image, if there is none.
Policy for_image(Policy policy);

/// Whether cells have users besides the usual one, with owners and modes as the image has them.
inline bool has_users(const Policy& policy) {
    return policy.user != "sandbox" || policy.filesystem.writable_root;
}

/// Whether a call may run as any user.
inline bool grants_root(const Policy& policy) {
    const auto name = policy.user.substr(0, policy.user.find(':'));
    return name == "root" || name == "0";
}

/// Raises the level and turns on the scan, as [risk] requires.
Policy for_risk(Policy policy);

/// The factors of [risk] that apply, by their names in risk.isolation.
std::vector<std::string> risk_factors(const Policy& policy);

/// Emulation is no boundary, so an emulated microVM satisfies no risk.
bool is_emulated_under_risk(const Policy& policy);

Policy for_provisional(Policy policy);

/// The policy for a call with this tool, standing and tenant. If `snapshots` is given, it gets the policy as
/// it stood after each step.
Grant derive(const Policy& ceiling, const Manifest* tool, bool is_provisional,
             const std::optional<std::string>& tenant, Sources* snapshots = nullptr);

/// The policy without its scan, standing and tenants, for our own programs that test the isolation itself.
Policy walls_only(const Policy& policy);

// In intersect.cpp.

/// Where the tool's paths and the ceiling's lead now. Its grant depends on nothing else in the file system.
std::vector<std::string> real_paths_behind_grant(const Policy& ceiling, const Manifest& tool);

/// Narrows the ceiling to a recorded policy. `withheld` names the recorded limits that exceed the ceiling.
Grant intersect_for_replay(const Policy& ceiling, const Policy& recorded);

/// The keys, as [table, key], for which a replay takes the ceiling's value. `key` is empty for a whole table.
std::vector<std::pair<std::string, std::string>> keys_not_replayed();

}  // namespace agentbox::policy
