#pragma once

#include <filesystem>
#include <functional>
#include <stop_token>

#include <agentbox/verify.hpp>

namespace agentbox::verification {

/// What is being tested: it runs a job under a policy.
using Subject = std::function<Result(const Policy&, Job, const std::stop_token&)>;

/// Runs each probe of the package in `folder`, warm and cold where the policy has both. It finds no
/// components.
Verification run_probes(const Subject& subject, const Policy& policy, const Options& options,
                        const std::filesystem::path& folder);

}  // namespace agentbox::verification
