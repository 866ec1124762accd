#pragma once

#include <memory>

#include <agentbox/sandbox.hpp>

#include "host/planning/task.hpp"

namespace agentbox::host {

/// Checks jobs under one policy, and makes a task of each. It never changes, so threads share it freely.
class TaskMaker {
public:
    /// With `tenant`, its cells are under that one's quota.
    static std::shared_ptr<const TaskMaker> for_level(const Policy& policy, Isolation level,
                                                      const Options& options,
                                                      const std::optional<std::string>& tenant = {});

    TaskMaker() = default;
    TaskMaker(const TaskMaker&) = delete;
    TaskMaker& operator=(const TaskMaker&) = delete;
    TaskMaker(TaskMaker&&) = delete;
    TaskMaker& operator=(TaskMaker&&) = delete;
    virtual ~TaskMaker() = default;

    /// Takes the job's files. Throws PolicyError or HostError.
    [[nodiscard]] virtual Task prepare(Job& job, const protocol::TemplateReady& preloaded) const = 0;

    /// The call that a session is. `job` has its inputs, overlay and variables.
    [[nodiscard]] virtual Task prepare_session(const Job& job, const protocol::TemplateReady& preloaded,
                                               const std::vector<std::string>& tools) const = 0;

    /// Source or a command. `session` is the job above, and `tools` are the names that Python gets.
    [[nodiscard]] virtual Task prepare_step(Job& job, const Job& session,
                                            const std::vector<std::string>& tools) const = 0;

    /// Any other step. Its one argument is a path, and it may print `most` bytes.
    [[nodiscard]] virtual Task prepare_errand(Job& job, protocol::Action action, ByteSize most) const = 0;

protected:
    /// With no steps yet.
    static Task checked_task(Job& job, const Policy& policy);
};

}  // namespace agentbox::host
