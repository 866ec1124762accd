#pragma once

#include "host/planning/task_maker.hpp"

namespace agentbox::host {

/// For isolation = "remote". Its tasks hold a request, and one step that only says what kind they are.
class RemotePlanner final : public TaskMaker {
public:
    RemotePlanner(const Policy& policy, const Options& options);

    /// Has the server build a first cell under the policy.
    [[nodiscard]] Task prepare_check() const;

    [[nodiscard]] Task prepare(Job& job, const protocol::TemplateReady& preloaded) const override;
    [[nodiscard]] Task prepare_session(const Job& job, const protocol::TemplateReady& preloaded,
                                       const std::vector<std::string>& tools) const override;
    [[nodiscard]] Task prepare_step(Job& job, const Job& session,
                                    const std::vector<std::string>& tools) const override;
    [[nodiscard]] Task prepare_errand(Job& job, protocol::Action action, ByteSize most) const override;

private:
    [[nodiscard]] Task task_for(Job& job, const char* action,
                                const std::vector<std::string>& tools = {}) const;

    Policy policy_;
    std::string policy_frame_;
};

}  // namespace agentbox::host
