#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <stop_token>
#include <string>

#include <agentbox/verify.hpp>

namespace agentbox::verification {

/// Runs a job under a policy, in the sandbox that is being tested.
using JobRunner = std::function<Result(const Policy&, Job, const std::stop_token&)>;

/// Of "root", "writable_root", "debuggers" and "write". Each adds some probes, and excuses others.
using Grants = std::set<std::string>;

Grants grants_of(const Policy& given);

/// Runs each probe of the package in `folder`, both warm and cold if the policy has both. The result's
/// `components` are left empty.
Verification run_probes(const JobRunner& run_job, const Policy& policy, const Grants& grants,
                        const Options& options, const std::filesystem::path& folder);

}  // namespace agentbox::verification
