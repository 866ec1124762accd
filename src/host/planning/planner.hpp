#pragma once

#include <mutex>

#include <agentbox/sandbox.hpp>

#include "base/sys/immovable.hpp"
#include "features/languages/language_runtimes.hpp"
#include "host/planning/input_checker.hpp"
#include "host/planning/program.hpp"
#include "host/planning/session_venv.hpp"
#include "levels/wasm/host/wasmtime.hpp"

namespace agentbox::host {

/// Compiles a policy to a cell plan once, and then each job to a Program. A Planner starts no process and is
/// immutable, so threads and forks share it. Its functions throw PolicyError or HostError.
class Planner {
public:
    /// With a `tenant`, the cells are under that tenant's quota.
    Planner(const Policy& policy, Isolation level, const Options& options,
            const std::optional<std::string>& tenant = {});
    ~Planner() = default;
    AGENTBOX_IMMOVABLE(Planner);

    [[nodiscard]] const Policy& policy() const { return policy_; }
    [[nodiscard]] const levels::Traits& level() const { return level_; }
    [[nodiscard]] const protocol::Plan& plan() const { return plan_; }
    [[nodiscard]] const InputChecker& inputs() const { return inputs_; }
    [[nodiscard]] const levels::Runtimes& runtimes() const { return languages_.runtimes(); }
    /// The part of Result::enforced that the plan settles.
    [[nodiscard]] Enforced planned_protections() const;
    [[nodiscard]] bool has_warm_path() const { return !plan_.python.argv.empty(); }

    // The plan_ functions move the files and expected output out of the job. `preloaded` describes the warm
    // interpreter.

    [[nodiscard]] PlannedJob plan_call(Job& job, const protocol::TemplateReady& preloaded) const;

    // In session_planner.cpp.
    [[nodiscard]] PlannedJob plan_session(Job& job, const protocol::TemplateReady& preloaded) const;
    [[nodiscard]] bool runs_in_interpreter(const Job& step) const;
    /// For source or a command. `tools` are the names of the functions that the session's Python gets.
    [[nodiscard]] PlannedJob plan_step(Job& job, const SessionBasis& session,
                                       const std::vector<std::string>& tools) const;
    [[nodiscard]] PlannedJob plan_shell(Job& job, const SessionBasis& session) const;
    /// For checkpoints, and for reading or writing the shell's state.
    [[nodiscard]] PlannedJob plan_state(Job& job, const SessionBasis& session, protocol::Action action,
                                        std::string shell_state) const;
    /// Has the interpreter pack its variables, or else unpack another's.
    [[nodiscard]] PlannedJob plan_variables(Job& job, const SessionBasis& session, bool packs) const;
    /// Plans a step that init performs itself, with at most `most_output` of output.
    [[nodiscard]] PlannedJob plan_action(Job& job, const SessionBasis& session, protocol::Action action,
                                         ByteSize most_output) const;

private:
    using Inputs = std::vector<protocol::Bind>;

    Planner(const Policy& policy, const levels::Traits& level, const Options& options,
            levels::Runtimes runtimes);

    [[nodiscard]] bool can_start_python_in_cells(const Options& options) const;
    [[nodiscard]] bool suits_started_python(const Stage& run, const Job& job) const;
    [[nodiscard]] PlannedJob checked(Job& job, Places places) const;
    [[nodiscard]] Places places_for(const Job& job) const;
    [[nodiscard]] std::string other_user_of(const Job& job) const;
    [[nodiscard]] Stage stage_for(const languages::Command& command, const PlannedJob& planned,
                                  const Job& job, const Inputs& inputs) const;
    void plan_command(PlannedJob& planned, const Job& job, const Inputs& inputs) const;
    void plan_caches(PlannedJob& planned, const Job& job, bool sees_other_files) const;
    void plan_source(PlannedJob& planned, const Job& job, const Inputs& inputs,
                     const protocol::TemplateReady& preloaded) const;
    void plan_commands(PlannedJob& planned, const Job& job, const Inputs& inputs,
                       const languages::RunCommands& given) const;
    void make_warm_if_equivalent(PlannedJob& planned, const Job& job,
                                 const protocol::TemplateReady& preloaded) const;
    [[nodiscard]] std::vector<std::string> names_in_workspace(const Inputs& inputs,
                                                              const Places& places) const;
    [[nodiscard]] std::vector<std::string> environment_with(const languages::Command& command,
                                                            const Environment& own) const;
    /// Null if sessions have none. With `single_call`, it is planned only if a session needs it.
    [[nodiscard]] SessionVenv* session_venv() const;
    void use_session_venv(Stage& stage, const Job& job, const SessionBasis& session) const;

    Policy policy_;
    const levels::Traits& level_;
    std::optional<levels::Wasmtime> wasmtime_;
    levels::RootPlan root_;  ///< Only until the plan is made.
    languages::LanguageRuntimes languages_;
    std::vector<std::string> usual_environment_;
    protocol::Plan plan_;
    InputChecker inputs_;
    mutable std::once_flag venv_is_planned_;
    mutable std::optional<SessionVenv> venv_;
};

}  // namespace agentbox::host
