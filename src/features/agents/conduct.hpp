#pragma once

#include <agentbox/agents.hpp>
#include <agentbox/policy.hpp>

namespace agentbox::agents {

/// What an agent has just done.
struct Conduct {
    std::uint64_t refusals = 0;      ///< Violations above `low`, and code that was blocked.
    Severity worst = Severity::low;  ///< The highest severity among those violations.
    bool is_clean_call = false;
};

/// Updates an agent's counts and standing. Returns the reason if the standing has changed.
std::string judge(Record& record, const Conduct& conduct, const Provisional& rules);

}  // namespace agentbox::agents
