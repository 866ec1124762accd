#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/export.hpp>
#include <agentbox/policy.hpp>
#include <agentbox/sandbox.hpp>

namespace agentbox {

struct Check {
    enum class Status : std::uint8_t {
        ok,
        weak,    ///< Calls run, but with weaker protection or reporting.
        failed,  ///< Calls at this level do not run.
        absent,  ///< The policy does not ask for this level, and its engine is not ready.
    };

    std::string name{};
    Status status = Status::ok;
    std::string detail{};
    std::string fix{};  ///< Empty if the status is `ok`.
};

AGENTBOX_API std::string_view to_string(Check::Status status);

/// What works on this host, what does not, and how to fix it.
struct AGENTBOX_API Diagnosis {
    bool ok = false;              ///< One of the policy's levels works.
    std::vector<Check> checks{};  ///< Each level, then the details of the one that would be used.

    [[nodiscard]] std::string to_text() const;
    [[nodiscard]] std::string to_json() const;
};

/// Builds a real cell at each level under a policy, and runs a program in each. Throws only PolicyError.
AGENTBOX_API Diagnosis doctor(const Policy& policy = {}, const Options& options = {});

/// An AppArmor profile that lets this installation's helper, and no other program, use user namespaces.
AGENTBOX_API std::string apparmor_profile();

}  // namespace agentbox
