#pragma once

#include <filesystem>
#include <functional>
#include <stop_token>

#include <agentbox/verify.hpp>

namespace agentbox::verification {

/// Runs a job under a policy, in the sandbox that is being tested.
using JobRunner = std::function<Result(const Policy&, Job, const std::stop_token&)>;

/// Runs each probe of the package in `folder`, both warm and cold if the policy has both. The result's
/// `components` are left empty.
Verification run_probes(const JobRunner& run_job, const Policy& policy, const Options& options,
                        const std::filesystem::path& folder);

}  // namespace agentbox::verification
