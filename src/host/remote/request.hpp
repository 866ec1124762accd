#pragma once

#include <string>
#include <vector>

#include <agentbox/job.hpp>

// What a client says to agentbox serve. docs/serve.md lists the frames.
namespace agentbox::remote {

/// The parts of a policy that are the server's to hold, in JSON.
std::string describe_policy(Policy policy);

/// `files` and `environment` stand in for the job's. Its expected output is left out.
std::string describe_job(const Job& job, const Files& files, const Environment& environment,
                         const std::vector<std::string>& tools);

}  // namespace agentbox::remote
