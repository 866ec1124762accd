#pragma once

#include <filesystem>

#include <agentbox/sandbox.hpp>

#include "base/protocol/plan.hpp"
#include "features/languages/toolbox.hpp"
#include "host/planning/record_files.hpp"
#include "host/planning/task_maker.hpp"
#include "levels/wasm/host/wasmtime.hpp"

namespace agentbox::host {

/// For the levels whose cells are on this host. It compiles the policy to a plan, once.
class Planner final : public TaskMaker {
public:
    Planner(const Policy& policy, Isolation level, const Options& options,
            const std::filesystem::path& helpers, const std::optional<std::string>& tenant = {});

    [[nodiscard]] const protocol::Plan& plan() const { return plan_; }

    /// The part of `enforced` that the plan settles.
    [[nodiscard]] Enforced declared() const;

    [[nodiscard]] bool has_warm_path() const { return !plan_.python.argv.empty(); }

    /// The policy's inputs and these, as they are on the host now.
    [[nodiscard]] std::vector<protocol::Bind> inputs_with(const std::vector<ReadPath>& more) const;

    /// As it is on the host now. Empty for none.
    [[nodiscard]] std::string checked_overlay(const std::filesystem::path& folder) const;

    [[nodiscard]] Task prepare(Job& job, const protocol::TemplateReady& preloaded) const override;

    // In session_planner.cpp.
    [[nodiscard]] Task prepare_session(const Job& job, const protocol::TemplateReady& preloaded,
                                       const std::vector<std::string>& tools) const override;
    [[nodiscard]] Task prepare_step(Job& job, const Job& session,
                                    const std::vector<std::string>& tools) const override;
    [[nodiscard]] Task prepare_errand(Job& job, protocol::Action action, ByteSize most) const override;

private:
    [[nodiscard]] Task task_for(Job& job) const;
    [[nodiscard]] std::string check_shown(const ReadPath& path, const std::string& source) const;
    void add_step_for_command(Task& task, const Job& job, const std::vector<protocol::Bind>& inputs) const;
    void add_steps(Task& task, const Job& job, const std::vector<protocol::Bind>& inputs,
                   const languages::Recipe& given) const;
    void make_warm_if_alike(Step& run, const Task& task, const Job& job,
                            const protocol::TemplateReady& preloaded) const;
    Planner(const Policy& policy, Isolation level, const Options& options,
            const std::filesystem::path& helpers, levels::Runtimes runtimes);

    void add_steps_for_source(Task& task, const Job& job, const std::vector<protocol::Bind>& inputs,
                              const protocol::TemplateReady& preloaded) const;
    [[nodiscard]] Step step_for(const languages::Command& command, const Task& task, const Job& job,
                                const std::vector<protocol::Bind>& inputs) const;
    [[nodiscard]] std::vector<std::string> environment_with(const languages::Command& command,
                                                            const Environment& own) const;

    Policy policy_;
    Isolation level_;
    std::optional<levels::Wasmtime> wasmtime_;
    levels::RootPlan root_;  ///< Until the plan is made.
    std::string signing_key_;
    RecordFiles records_;
    std::filesystem::path helpers_;
    languages::Toolbox toolbox_;
    std::vector<std::string> usual_environment_;
    protocol::Plan plan_;
};

/// Names the folders that the module may read, and looks for it in the cache.
void complete_for_wasm(Task& task, const Job& job, const levels::Wasmtime& wasmtime);

}  // namespace agentbox::host
