#pragma once

#include <optional>
#include <string>

#include <agentbox/job.hpp>

// Each throws a PolicyError that names the field.
namespace agentbox::jobs {

void check_names(const Job& job);
void check_job(const Job& job, const Policy& policy);

/// What a backend needs of a job once it has been checked, with the policy's limits for it.
struct CheckedJob {
    Files files{};  ///< Keyed by normalized name.
    Limits limits{};
    std::optional<Severity> stop_on{};
    std::optional<std::string> expected{};
    Compare compare{};
    bool streams_stdout = false;  ///< The caller has an on_stdout callback.
    bool streams_stderr = false;
};

/// Checks the job, and moves its files and expected output into the result.
CheckedJob take_checked(Job& job, const Policy& policy);

/// Whether `name` is one of the files, a parent folder of one, or a path under one.
bool collides(const Files& files, const std::string& name);

/// How many calls a map or a grader runs at once: by default, one for each core.
std::size_t checked_parallel(std::optional<std::size_t> parallel);

}  // namespace agentbox::jobs
