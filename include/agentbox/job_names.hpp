#pragma once

#include <array>
#include <cstdint>
#include <string>

#include <agentbox/job.hpp>
#include <agentbox/session.hpp>

// The names that label a job or session. The library, the command and the bindings share this list. Not part
// of the public API.
namespace agentbox::detail {

struct JobNames {
    std::string agent{};
    std::string tenant{};
    std::string task{};
    std::string agent_version{};
    std::string tool{};
};

struct JobName {  // NOLINT(*-member-init): a row that omits a member must not compile
    /// Which part of a call's policy depends on the name. A session's step cannot change such a name.
    enum class Decides : std::uint8_t { nothing, standing, standing_and_quota, grants };

    const char* key;
    std::string JobNames::* in_names;
    std::string Job::* in_job;
    std::string SessionOptions::* in_session;
    const char* help;
    Decides decides = Decides::nothing;
    /// Version 1 of the audit log always has three of the names. Leave this false for a new one.
    bool is_recorded_if_empty = false;

    /// A tool is registered with one Sandbox, so its name is not sent to a server or taken from a flag.
    [[nodiscard]] constexpr bool is_tool() const { return decides == Decides::grants; }
};

inline constexpr std::array job_names{
    JobName{"agent", &JobNames::agent, &Job::agent, &SessionOptions::agent,
            "The agent's name, for the log and incidents", JobName::Decides::standing, true},
    JobName{"tenant", &JobNames::tenant, &Job::tenant, &SessionOptions::tenant, "The tenant's name",
            JobName::Decides::standing_and_quota, true},
    JobName{"task", &JobNames::task, &Job::task, &SessionOptions::task, "The task's name",
            JobName::Decides::nothing, true},
    JobName{"agent_version", &JobNames::agent_version, &Job::agent_version, &SessionOptions::agent_version,
            "The agent's version. Each has a standing of its own", JobName::Decides::standing},
    JobName{"tool", &JobNames::tool, &Job::tool, &SessionOptions::tool,
            "A registered tool. The call gets only what its manifest declares", JobName::Decides::grants},
};

inline JobNames names_of(const Job& job) {
    JobNames names;
    for (const auto& name : job_names) names.*name.in_names = job.*name.in_job;
    return names;
}

/// Copies `names` into those of the job's names that are empty.
inline void fill_in_names(Job& job, const JobNames& names) {
    for (const auto& name : job_names) {
        if ((job.*name.in_job).empty()) job.*name.in_job = names.*name.in_names;
    }
}

inline void set_names(SessionOptions& options, const JobNames& names) {
    for (const auto& name : job_names) options.*name.in_session = names.*name.in_names;
}

}  // namespace agentbox::detail
