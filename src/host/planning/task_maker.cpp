#include "host/planning/task_maker.hpp"

#include "base/launcher/helper_process.hpp"
#include "host/planning/planner.hpp"
#include "host/remote/remote_planner.hpp"
#include "model/job/checks.hpp"

namespace agentbox::host {

std::shared_ptr<const TaskMaker> TaskMaker::for_level(const Policy& policy, Isolation level,
                                                      const Options& options,
                                                      const std::optional<std::string>& tenant) {
    if (level == Isolation::remote) return std::make_shared<RemotePlanner>(policy, options);
    return std::make_shared<Planner>(policy, level, options, launcher::helper_folder(), tenant);
}

Task TaskMaker::checked_task(Job& job, const Policy& policy) {
    jobs::check_job(job, policy);
    Task task;
    task.limits = policy.limits;
    task.stop_on = policy.observe.stop_on;
    task.expected = std::move(job.expected);
    task.compare = job.compare;
    task.streamed = {static_cast<bool>(job.on_stdout), static_cast<bool>(job.on_stderr)};
    task.files = jobs::checked_files(std::move(job.files), task.limits);
    return task;
}

}  // namespace agentbox::host
