#pragma once

#include <optional>
#include <string>
#include <vector>

#include <agentbox/policy.hpp>

#include "cli/recording_flags.hpp"

namespace agentbox::cli {

struct BatchFlags {
    std::string jobs;
    std::optional<std::string> results;
    std::optional<std::size_t> parallel;
    std::vector<std::string> preload;
};

/// Runs each line of a file as a job. The exit status is 1 if any could not be run, whatever the programs
/// did.
int run_batch(const Policy& policy, const RecordingFlags& recording, const BatchFlags& flags);

}  // namespace agentbox::cli
