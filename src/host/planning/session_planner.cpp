// The part of Planner that is for sessions and their steps.

#include <random>

#include "base/launcher/helper_process.hpp"
#include "base/protocol/named_frame.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "host/planning/planner.hpp"

namespace agentbox::host {
namespace {

using protocol::Action;
using protocol::CollectMode;

std::string interpreter_request(const Job& job, const std::string& source,
                                const std::vector<std::string>& tools) {
    std::string request = job.cwd.empty() ? "" : protocol::named_frame("cwd", job.cwd);
    for (const auto& [name, value] : job.env)
        request += protocol::named_frame("env", sys::format("{}={}", name, value));
    for (const auto& name : tools) request += protocol::named_frame("tool", name);
    return request + protocol::named_frame("source", source);
}

}  // namespace

PlannedJob Planner::plan_session(Job& job, const protocol::TemplateReady& preloaded) const {
    level_.check_job(job, true);
    PlannedJob planned = checked(job);
    const auto& python = languages_.usual_python();
    Stage& run = planned.program.run =
        stage_for(python.value_or(languages::Command{}), planned, job, inputs_.inputs_with(job.read));
    run.cell.is_session = true;
    run.timeout = planned.job.limits.session_lifetime;
    run.start.action = Action::session;
    if (!python) return planned;

    // The interpreter reads its source from init, so that the source is in no file or command line.
    for (const char* part : {"python/_frames.py", "python/kernel.py"})
        run.start.interpreter_source += sys::read_file(launcher::helper_folder() / part);
    run.start.argv.back() = "-c";
    run.start.argv.push_back(
        sys::format("exec(compile(open(0,'rb',0,closefd=False).read({}),'<agentbox>','exec'),{{}})",
                    run.start.interpreter_source.size()));
    make_warm_if_equivalent(planned, job, preloaded);
    return planned;
}

bool Planner::runs_in_interpreter(const Job& step) const {
    return step.argv.empty() && languages::LanguageRuntimes::is_python(step.language) &&
           languages_.usual_python();
}

PlannedJob Planner::plan_step(Job& job, const Environment& session_env,
                              const std::vector<std::string>& tools) const {
    level_.refuse_if(job.terminal && !level_.has_namespaces, "terminal", "has none");
    PlannedJob planned = checked(job);
    planned.job.limits.cpu_time.reset();  // That limit is for the session as a whole.
    Program& program = planned.program;
    if (runs_in_interpreter(job)) {
        if (job.terminal) throw PolicyError{R"(terminal: the interpreter has none; use exec with "python3")"};
        program.run = stage_for({}, planned, job, {});
        program.run.start.action = Action::python;
        program.run.start.environment.clear();
        program.run.interpreter_request = interpreter_request(job, program.source, tools);
    } else if (job.env.insert(session_env.begin(), session_env.end()); job.argv.empty()) {
        // Steps may run at once, so each has a source file and a build folder of its own.
        std::random_device random;
        const auto is_given = [&](const std::string& name) { return planned.job.files.contains(name); };
        const auto commands = languages_.commands(job.language, program.source, job.cwd.empty(), is_given,
                                                  sys::format("{:08x}{:08x}", random(), random()));
        plan_commands(planned, job, {}, commands);
        program.run.start.transient = {sys::join(layout::workspace, sys::split(commands.file, "/").front()),
                                       commands.build};
        if (program.compile) program.compile->start.transient = program.run.start.transient;
    } else {
        plan_command(planned, job, {});
    }
    if (job.terminal) program.run.start.terminal = {job.terminal->rows, job.terminal->columns};
    program.run.start.collect_mode = CollectMode::changed;
    return planned;
}

PlannedJob Planner::plan_action(Job& job, Action action, ByteSize most_output) const {
    PlannedJob planned = checked(job);
    planned.job.limits.cpu_time.reset();
    planned.job.limits.output = most_output;
    planned.program.run = stage_for({job.argv, {}}, planned, job, {});
    auto& start = planned.program.run.start;
    start.action = action;
    start.only_this_program = false;
    start.argv_has_places = true;  // So that /workspace means the same at every level.
    const bool writes = action == Action::write_file || action >= Action::remove;
    start.collect_mode = writes ? CollectMode::mark_unchanged : CollectMode::nothing;
    return planned;
}

}  // namespace agentbox::host
