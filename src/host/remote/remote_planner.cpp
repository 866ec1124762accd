#include "host/remote/remote_planner.hpp"

#include "base/protocol/named_frame.hpp"
#include "features/languages/toolbox.hpp"
#include "host/remote/request.hpp"
#include "levels/abilities.hpp"

namespace agentbox::host {

using protocol::Action;

RemotePlanner::RemotePlanner(const Policy& policy, const Options& options)
    : policy_{policy}, policy_frame_{protocol::named_frame("policy", remote::describe_policy(policy))} {
    levels::check_policy_for(Isolation::remote, policy);
    if (!options.preload.empty())
        throw PolicyError{R"(preload: with isolation = "remote", give it to agentbox serve)"};
}

Task RemotePlanner::task_for(Job& job, const char* action, const std::vector<std::string>& tools) const {
    levels::check_job_for(Isolation::remote, job, false);
    Task task = checked_task(job, policy_);
    task.steps.emplace_back();
    task.remote = {action};
    const bool has_own_cell = task.remote->action == "call" || task.remote->action == "session";
    Environment environment = job.env;
    if (has_own_cell) environment.insert(policy_.environment.begin(), policy_.environment.end());
    task.remote->frames =
        (has_own_cell ? policy_frame_ : "") + remote::describe_job(job, task.files, environment, tools);
    return task;
}

Task RemotePlanner::prepare_check() const {
    Task task;
    task.steps.emplace_back();
    task.remote = {"check", policy_frame_};
    return task;
}

Task RemotePlanner::prepare(Job& job, const protocol::TemplateReady& /*preloaded*/) const {
    return task_for(job, "call");
}

Task RemotePlanner::prepare_session(const Job& job, const protocol::TemplateReady& /*preloaded*/,
                                    const std::vector<std::string>& tools) const {
    Job own = job;
    Task task = task_for(own, "session", tools);
    task.steps.front().start.action = Action::session;
    return task;
}

Task RemotePlanner::prepare_step(Job& job, const Job& /*session*/,
                                 const std::vector<std::string>& /*tools*/) const {
    Task task = task_for(job, "step");
    if (job.argv.empty() && languages::Toolbox::is_python(job.language))
        task.steps.front().start.action = Action::python;
    return task;
}

Task RemotePlanner::prepare_errand(Job& job, Action action, ByteSize most) const {
    Task task = task_for(job, action == Action::remove_tree ? "remove_tree" : name_of(action));
    task.steps.front().start.action = action;
    task.limits.output = most;
    if (task.remote) task.remote->frames += protocol::named_frame("max_bytes", std::to_string(most.bytes));
    return task;
}

}  // namespace agentbox::host
