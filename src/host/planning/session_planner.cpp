// The part of the planner that is for sessions.

#include <algorithm>
#include <random>

#include "base/protocol/named_frame.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "host/planning/planner.hpp"
#include "levels/abilities.hpp"

namespace agentbox::host {
namespace {

using protocol::Action;
using protocol::CollectMode;

/// The session as a whole has these.
void leave_to_the_session(Task& task) {
    task.limits.cpu_time.reset();
    for (auto& step : task.steps) {
        if (!step.compiles) step.start.collect_mode = CollectMode::changed;
    }
}

std::string request_for(const Task& task, const Job& job, const std::vector<std::string>& tools) {
    std::string request = job.cwd.empty() ? "" : protocol::named_frame("cwd", job.cwd);
    for (const auto& [name, value] : job.env)
        request += protocol::named_frame("env", sys::format("{}={}", name, value));
    for (const auto& name : tools) request += protocol::named_frame("tool", name);
    return request + protocol::named_frame("source", task.source);
}

}  // namespace

Task Planner::prepare_session(const Job& job, const protocol::TemplateReady& preloaded,
                              const std::vector<std::string>& /*tools*/) const {
    levels::check_job_for(level_, job, true);
    Job own = job;
    Task task = task_for(own);
    const auto& python = toolbox_.usual_python();
    Step& step = task.steps.emplace_back(
        step_for(python.value_or(languages::Command{}), task, own, inputs_with(own.read)));
    step.cell.is_session = true;
    step.timeout = task.limits.session_lifetime;
    step.start.action = Action::session;
    if (!python) return task;

    // The interpreter reads the rest of its source from init, so that it is in no file or command line.
    step.start.kernel = sys::read_file(helpers_ / "python/kernel.py");
    step.start.argv.back() = "-c";
    step.start.argv.push_back(
        sys::format("exec(compile(open(0,'rb',0,closefd=False).read({}),'<agentbox>','exec'),{{}})",
                    step.start.kernel.size()));
    make_warm_if_alike(step, task, own, preloaded);
    return task;
}

Task Planner::prepare_step(Job& job, const Job& session, const std::vector<std::string>& tools) const {
    if (job.terminal && plan_.cell.process) throw PolicyError{R"(terminal: isolation = "process" has none)"};
    Task task = task_for(job);
    if (job.argv.empty() && languages::Toolbox::is_python(job.language) && toolbox_.usual_python()) {
        if (job.terminal) throw PolicyError{R"(terminal: the interpreter has none; use exec with "python3")"};
        Step& step = task.steps.emplace_back(step_for({}, task, job, {}));
        step.start.action = Action::python;
        step.start.environment.clear();
        task.request = request_for(task, job, tools);
        leave_to_the_session(task);
        return task;
    }
    job.env.insert(session.env.begin(), session.env.end());
    if (job.argv.empty()) {
        std::random_device random;
        const auto is_given = [&](const std::string& name) { return task.files.contains(name); };
        const auto recipe = toolbox_.recipe(job.language, task.source, job.cwd.empty(), is_given,
                                            sys::format("{:08x}{:08x}", random(), random()));
        add_steps(task, job, {}, recipe);
        for (auto& step : task.steps)
            step.start.transient = {sys::join(layout::workspace, sys::split(recipe.file, "/").front()),
                                    recipe.build};
    } else {
        add_step_for_command(task, job, {});
    }
    if (job.terminal) task.steps.back().start.terminal = {job.terminal->rows, job.terminal->columns};
    leave_to_the_session(task);
    return task;
}

Task Planner::prepare_errand(Job& job, Action action, ByteSize most) const {
    Task task = task_for(job);
    task.limits.cpu_time.reset();
    task.limits.output = most;
    auto& start = task.steps.emplace_back(step_for({job.argv, {}}, task, job, {})).start;
    start.action = action;
    start.only_this_program = false;
    start.argv_is_from_recipe = true;  // So that /workspace means the same at every level.
    start.collect_mode = action == Action::write_file || action >= Action::remove
                             ? CollectMode::mark_unchanged
                             : CollectMode::nothing;
    return task;
}

}  // namespace agentbox::host
