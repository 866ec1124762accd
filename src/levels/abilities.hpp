#pragma once

#include <agentbox/job.hpp>
#include <agentbox/policy.hpp>

// What the levels with an engine, and images, cannot do. Each throws a PolicyError that names the key.
namespace agentbox::levels {

void check_policy_for(Isolation level, const Policy& policy);
void check_job_for(Isolation level, const Job& job, bool is_session);

/// Whether violations other than limits, and those that the proxy finds, can be seen.
inline bool observes(Isolation level) {
    return level != Isolation::gvisor && level != Isolation::wasm;
}

}  // namespace agentbox::levels
