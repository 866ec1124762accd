#pragma once

#include <filesystem>

#include <agentbox/sandbox.hpp>

#include "engine/task.hpp"
#include "languages/toolbox.hpp"
#include "protocol/plan.hpp"

namespace agentbox::engine {

/// Compiles a policy to a plan once, and each job to a task. It never changes, so threads share it freely.
class Planner {
public:
    Planner(const Policy& policy, Isolation level, const Options& options,
            const std::filesystem::path& helpers);

    [[nodiscard]] const protocol::Plan& plan() const { return plan_; }
    [[nodiscard]] bool has_warm_path() const { return !plan_.python.argv.empty(); }

    /// The policy's inputs and these, as they are on the host now.
    [[nodiscard]] std::vector<protocol::Bind> inputs_with(const std::vector<ReadPath>& more) const;

    /// Takes the job's files and source. Throws PolicyError or HostError.
    [[nodiscard]] Task prepare(Job& job, const protocol::TemplateReady& preloaded) const;

private:
    Planner(const Policy& policy, Isolation level, const Options& options,
            const std::filesystem::path& helpers, policy::RootPlan root);

    void add_steps_for_source(Task& task, const Job& job, const std::vector<protocol::Bind>& inputs,
                              const protocol::TemplateReady& preloaded) const;
    [[nodiscard]] Step step_for(const languages::Command& command, const Task& task, const Job& job,
                                const std::vector<protocol::Bind>& inputs) const;
    [[nodiscard]] std::vector<std::string> environment_with(const languages::Command& command,
                                                            const Environment& own) const;

    Policy policy_;
    std::string signing_key_;
    languages::Toolbox toolbox_;
    std::vector<std::string> usual_environment_;
    protocol::Plan plan_;
};

}  // namespace agentbox::engine
