#pragma once

#include <system_error>

#include <agentbox/error.hpp>
#include <agentbox/policy.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "model/policy/narrowing.hpp"

namespace agentbox::host {

/// Calls `attempt(level)` for each of the policy's levels, until one throws no HostError.
template <class Attempt>
void at_first_level(const Policy& policy, Attempt attempt) {
    std::string refusals;
    for (const auto level : policy.isolation) try {
            return sys::as_host_error([&] { attempt(level); });
        } catch (const HostError& error) {
            refusals += policy.isolation.size() == 1
                            ? error.what()
                            : sys::format("\n{}: {}", to_string(level), error.what());
        }
    if (policy.isolation.size() > 1) refusals.insert(0, "this host can do none of the policy's levels.");
    if (const auto factors = policy::risk_factors(policy); !factors.empty())
        refusals += sys::format("\n  The risk ({}) allows no weaker level than risk.isolation gives it.",
                                sys::joined(factors, ", "));
    throw HostError{refusals};
}

}  // namespace agentbox::host
