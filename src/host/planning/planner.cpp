#include "host/planning/planner.hpp"

#include <algorithm>

#include "base/protocol/hiding.hpp"
#include "base/protocol/layout.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/images/images.hpp"
#include "features/languages/warm_python.hpp"
#include "levels/abilities.hpp"
#include "levels/engines.hpp"
#include "levels/root/compile.hpp"
#include "model/job/checks.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/narrowing.hpp"

namespace agentbox::host {
namespace {

constexpr ByteSize most_file_bytes_ever = gibibytes(16);

/// Before anything is unpacked or looked for.
Policy checked_for(Isolation level, Policy policy) {
    levels::check_policy_for(level, policy);
    if (level == Isolation::microvm && policy::is_emulated_under_risk(policy))
        throw HostError{R"(microvm.accelerator = "emulated" is no boundary, so it satisfies no risk)"};
    return policy;
}

Policy completed(Policy policy, Isolation level, const std::filesystem::path& helpers,
                 const std::optional<levels::Wasmtime>& wasmtime) {
    if (wasmtime) policy.languages = wasmtime->languages(policy.limits);
    if (level != Isolation::process) return policy;
    for (const auto& [name, place] : layout::place_variables) policy.environment.try_emplace(name, place);
    policy.environment.try_emplace("GIT_CONFIG_NOSYSTEM",
                                   "1");  // git fails on a file that it can see but not read.
    // The loader takes a space or colon for the end of a name, and would complain in every call.
    const std::string shim = helpers / "shared-memory.so";
    if (shim.find_first_of(" :") == std::string::npos) policy.environment.try_emplace("LD_PRELOAD", shim);
    return policy;
}

std::string folder_for(const Job& job) {
    if (job.cwd.empty()) return layout::workspace;
    std::string folder = (std::filesystem::path{layout::workspace} / job.cwd).lexically_normal();
    if (folder.size() > 1 && folder.ends_with('/')) folder.pop_back();
    return folder;
}

/// The names that inputs take up under /workspace.
std::vector<std::string> names_in_workspace(const std::vector<protocol::Bind>& inputs) {
    std::vector<std::string> names;
    for (const auto& input : inputs) {
        if (sys::is_within(input.at, layout::workspace))
            names.push_back(input.at.substr(std::string_view{layout::workspace}.size() + 1));
    }
    return names;
}

/// The template has no inputs, so it would have missed a sitecustomize in one.
bool imports_from(const std::vector<protocol::Bind>& inputs, const Environment& environment) {
    const auto path = environment.find("PYTHONPATH");
    if (path == environment.end()) return false;
    return std::ranges::any_of(sys::split(path->second, ":"), [&](std::string_view folder) {
        return !folder.starts_with('/') || sys::is_within(folder, layout::workspace) ||
               std::ranges::any_of(inputs,
                                   [&](const auto& input) { return sys::is_within(folder, input.at); });
    });
}

std::string check_for_process(const ReadPath& path, const protocol::ProcessPlan& process) {
    if (path.at != path.host) {
        throw PolicyError{sys::format(
            R"(PATH:AT needs a mount, which isolation = "process" cannot make; give {} alone, and use that path)",
            sys::quoted(path.host.native()))};
    }
    if (sys::is_within(process.temporary_folder, sys::resolve_existing(path.host).native())) {
        throw PolicyError{sys::format(
            "{} holds other cells' workspaces; name a folder inside it, or set $TMPDIR to another",
            sys::quoted(path.host.native()))};
    }
    return policy::check_read_path(path);
}

std::vector<std::string> assignments(const Environment& environment) {
    std::vector<std::string> list;
    for (const auto& [name, value] : environment) list.push_back(sys::format("{}={}", name, value));
    return list;
}

}  // namespace

Planner::Planner(const Policy& policy, Isolation level, const Options& options,
                 const std::filesystem::path& helpers, const std::optional<std::string>& tenant)
    : Planner{policy, level, options, helpers, images::runtimes_for(checked_for(level, policy))} {
    if (!tenant) return;
    const auto& [cpus, memory, processes, concurrency] = policy.tenants.at(*tenant);
    if (cpus || memory || processes)
        plan_.cell.limits.quota = {*tenant, cpus, policy::bytes_of(memory), processes};
}

Planner::Planner(const Policy& policy, Isolation level, const Options& options,
                 const std::filesystem::path& helpers, levels::Runtimes runtimes)
    : policy_{policy},
      level_{level},
      wasmtime_{level == Isolation::wasm ? std::optional{levels::Wasmtime{options.python, helpers}}
                                         : std::nullopt},
      root_{runtimes.root()},
      signing_key_{options.audit_log.key},
      records_{policy, options},
      helpers_{helpers},
      toolbox_{completed(policy, level, helpers, wasmtime_), options.python, root_, std::move(runtimes)},
      usual_environment_{assignments(toolbox_.environment())} {
    // A template is a process of the host's, and loads a library that was built for the host.
    const bool may_be_warm = level <= Isolation::process && !policy.filesystem.image;
    if (!may_be_warm && !options.preload.empty())
        throw PolicyError{R"(preload: it needs the host's Python, and isolation = "container" or "process")"};
    if (options.single_call || !may_be_warm)
        policy_.warm = false;  // One call would start one more interpreter.
    if (!levels::observes(level)) policy_.observe.enabled = false;
    const auto& python = toolbox_.usual_python();
    const bool preloads = policy_.warm && !options.preload.empty();
    if (preloads && !python)
        throw PolicyError{"preload: it needs Python, found on this host and run as python -u -B main.py"};
    const bool is_warm = policy_.warm && python;
    const bool has_root = level != Isolation::process;
    if (is_warm && has_root) root_.add_bind(layout::python_template, helpers / "python");
    if (level == Isolation::gvisor) levels::adapt_root_to_gvisor(root_, helpers);
    if (!has_root) root_.expose(helpers / "shared-memory.so");
    plan_ = levels::compile_plan(policy_, level, std::exchange(root_, {}), toolbox_.program_folders(),
                                 toolbox_.runtimes());
    if (auto& tasks = plan_.cell.limits.tasks; wasmtime_ && tasks) *tasks += levels::Wasmtime::own_tasks;
    if (level == Isolation::gvisor) plan_.engine = levels::plan_gvisor(policy_);
    if (level == Isolation::microvm) plan_.engine = levels::plan_microvm(policy_);
    if (const auto& image = policy.filesystem.image)
        sys::at_place("filesystem.image",
                      [&] { return check_shown({*image, "/"}, sys::resolve_existing(*image)); });
    if (!policy_.warm || !python) return;
    const auto script =
        languages::template_script(has_root ? layout::python_template : helpers / "python", options.preload);
    plan_.python = {python->argv, environment_with(*python, {}), script, preloads};
}

Enforced Planner::declared() const {
    return {.isolation = level_,
            .accelerator =
                std::string{level_ == Isolation::microvm ? to_string(policy_.microvm.accelerator) : ""},
            .image = toolbox_.runtimes().digest};
}

std::string Planner::check_shown(const ReadPath& path, const std::string& source) const {
    const auto name = sys::quoted(path.host.native());
    if (!signing_key_.empty() && sys::is_within(signing_key_, source))
        throw PolicyError{
            sys::format("{} would show the audit log's key to the code; keep the key elsewhere", name)};
    if (const auto record = records_.shown_by(source, protocol::Hiding{plan_.hide}))
        throw PolicyError{sys::format(
            "{} would show {} to the code; keep that elsewhere, or in a folder that filesystem.hide names",
            name, *record)};
    for (const auto& [key, secret] : policy_.secrets) {
        std::error_code missing;
        if (secret.from_file &&
            sys::is_within(std::filesystem::weakly_canonical(*secret.from_file, missing).native(), source))
            throw PolicyError{sys::format(
                "{} would show the file of secrets.{} to the code; keep that elsewhere", name, key)};
    }
    if (plan_.cell.has_secret_files && sys::is_within(path.at.native(), layout::secret_files))
        throw PolicyError{
            sys::format("{} is for the policy's secrets; show {} elsewhere", layout::secret_files, name)};
    if (!plan_.hide.empty() && plan_.cell.process)
        throw PolicyError{R"(filesystem.hide needs a mount, which isolation = "process" cannot make)"};
    if (protocol::Hiding{plan_.hide}.covers(sys::name_of(source)) && !std::filesystem::is_directory(source))
        throw PolicyError{sys::format("{} is declared, and also hidden by filesystem.hide", name)};
    return source;
}

std::string Planner::checked_overlay(const std::filesystem::path& folder) const {
    if (folder.empty()) return {};
    return sys::at_place("overlay", [&] {
        if (plan_.cell.process)
            throw PolicyError{R"(it needs a mount, which isolation = "process" cannot make)"};
        const ReadPath path{folder, "/overlay"};
        auto source = check_shown(path, policy::check_read_path(path));
        if (!std::filesystem::is_directory(source))
            throw PolicyError{sys::format("{} is not a folder", sys::quoted(source))};
        return source;
    });
}

std::vector<protocol::Bind> Planner::inputs_with(const std::vector<ReadPath>& more) const {
    std::map<std::string, std::string> by_place;  // Sorted, so a folder is mounted before what is inside it.
    for (const auto* list : {&policy_.filesystem.read, &more}) {
        for (const auto& path : *list) {
            sys::at_place(list == &more ? "read" : "filesystem.read", [&] {
                const auto source =
                    check_shown(path, plan_.cell.process ? check_for_process(path, *plan_.cell.process)
                                                         : policy::check_read_path(path).native());
                const auto entry = by_place.try_emplace(ReadPath{path.host, path.at}.at, source).first;
                if (entry->second == source) return;
                throw PolicyError{sys::format("two paths would appear at {}; give each a place of its own",
                                              sys::quoted(entry->first))};
            });
        }
    }
    if (by_place.size() > bounds::read_paths) {
        throw PolicyError{
            sys::format("read: more than {} paths; name a folder that holds them", bounds::read_paths)};
    }
    std::vector<protocol::Bind> inputs;
    inputs.reserve(by_place.size());
    for (const auto& [at, source] : by_place) inputs.push_back({source, at});
    return inputs;
}

/// In the order that a warm call ends up with: the template's variables, then the call's new ones.
std::vector<std::string> Planner::environment_with(const languages::Command& command,
                                                   const Environment& own) const {
    if (command.environment.empty() && own.empty()) return usual_environment_;
    Environment shared = toolbox_.environment();
    shared.insert(command.environment.begin(), command.environment.end());
    Environment added;
    for (const auto& [name, value] : own) (shared.contains(name) ? shared : added)[name] = value;
    auto list = assignments(shared);
    std::ranges::move(assignments(added), std::back_inserter(list));
    return list;
}

Step Planner::step_for(const languages::Command& command, const Task& task, const Job& job,
                       const std::vector<protocol::Bind>& inputs) const {
    const Limits& limits = task.limits;
    // One byte past the limit tells that there was more.
    const auto most_output = limits.output ? limits.output->bytes + 1 : protocol::unlimited;
    Step step;
    step.cell.inputs = inputs;
    step.cell.overlay = checked_overlay(job.overlay);
    step.timeout = job.timeout ? job.timeout : limits.timeout;
    step.start = {
        .argv = command.argv,
        .environment = environment_with(command, job.env),
        .cwd = folder_for(job),
        .only_this_program = plan_.cell.only_runtime,
        .most_stdout = task.streamed[0] ? protocol::unlimited : most_output,
        .most_stderr = task.streamed[1] ? protocol::unlimited : most_output,
        .collect = layout::workspace,
        .skip = task.source_file,
        .most_file_bytes = limits.disk.value_or(limits.memory.value_or(most_file_bytes_ever)).bytes,
        .argv_is_from_recipe = job.argv.empty(),
        .collect_mode =
            job.overlay.empty() ? protocol::CollectMode::files : protocol::CollectMode::everything,
    };
    return step;
}

void Planner::add_steps_for_source(Task& task, const Job& job, const std::vector<protocol::Bind>& inputs,
                                   const protocol::TemplateReady& preloaded) const {
    const auto mounted = plan_.cell.process ? std::vector<std::string>{} : names_in_workspace(inputs);
    const auto overlay = checked_overlay(job.overlay);
    const auto is_taken = [&](const std::string& name) {
        const auto overlaps = [&](const auto& other) {
            return sys::is_within(name, other) || sys::is_within(other, name);
        };
        return (!job.overlay.empty() && sys::try_status(sys::join(overlay, sys::split(name, "/").front()))) ||
               jobs::collides(task.files, name) || std::ranges::any_of(mounted, overlaps);
    };
    const auto recipe =
        toolbox_.recipe(job.language, task.source, folder_for(job) == layout::workspace, is_taken);
    add_steps(task, job, inputs, recipe);
    if (!recipe.compile && recipe.run.argv == plan_.python.argv)
        make_warm_if_alike(task.steps.back(), task, job, preloaded);
}

void Planner::add_steps(Task& task, const Job& job, const std::vector<protocol::Bind>& inputs,
                        const languages::Recipe& given) const {
    const auto recipe = toolbox_.for_call(given, task.source, task.files, job.env);
    task.source_file = recipe.file;
    task.build = recipe.build;
    if (const auto& process = plan_.cell.process;
        process && recipe.run.argv.front().starts_with(layout::build) &&
        (sys::mount_flags(process->temporary_folder) & MS_NOEXEC) != 0) {
        throw HostError{sys::format(
            "compiled code cannot run in {}, which is mounted noexec.\n  Set $TMPDIR to another folder.",
            process->temporary_folder)};
    }
    if (recipe.compile) {
        Step& compile = task.steps.emplace_back(step_for(*recipe.compile, task, job, inputs));
        compile.compiles = true;
        if (job.compile_timeout) compile.timeout = job.compile_timeout;
        task.compilation = std::make_shared<Compilation>();
        compile.cell.needs_proc = !plan_.cell.proc;  // Compilers find their parts through it.
        compile.start.cwd = layout::workspace;
        compile.start.only_this_program = false;  // A compiler is a chain of programs.
        compile.start.collect = recipe.build;
        compile.start.collect_mode = protocol::CollectMode::files;
        compile.start.skip.clear();
    }
    Step& run = task.steps.emplace_back(step_for(recipe.run, task, job, inputs));
    run.cell.runs_compiled_code = recipe.compile && plan_.cell.only_runtime;
}

void Planner::make_warm_if_alike(Step& run, const Task& task, const Job& job,
                                 const protocol::TemplateReady& preloaded) const {
    const auto& inputs = run.cell.inputs;
    auto mounted = plan_.cell.process ? std::vector<std::string>{} : names_in_workspace(inputs);
    if (!run.cell.overlay.empty())
        std::ranges::copy(sys::list_folder(run.cell.overlay), std::back_inserter(mounted));
    const auto shadows = [&](const std::string& name) { return languages::shadows_module(name, preloaded); };
    const auto changes_startup = [&](const auto& variable) {
        return toolbox_.environment().contains(variable.first) ||
               languages::matters_at_startup(variable.first, preloaded);
    };
    const bool can_be_warm = has_warm_path() && !imports_from(inputs, toolbox_.environment()) &&
                             std::ranges::none_of(job.env, changes_startup) &&
                             std::ranges::none_of(mounted, shadows) &&
                             std::ranges::none_of(task.files, shadows, &Files::value_type::first);
    if (!can_be_warm) return;
    run.cell.kind = protocol::CellKind::python;
    auto whole_environment = std::exchange(run.start.environment, {});
    run.start_if_cold.emplace(run.start).environment = std::move(whole_environment);
    Environment own;  // The template has the rest.
    for (const auto& [name, place] : layout::place_variables) {
        if (plan_.cell.process && !policy_.environment.contains(name)) own[name] = place;
    }
    own.insert(job.env.begin(), job.env.end());
    run.start.environment = assignments(own);
}

Task Planner::task_for(Job& job) const {
    Task task = checked_task(job, policy_);
    task.source = wasmtime_ && job.source.starts_with('\0') ? job.source : sys::plain_text(job.source);
    return task;
}

void Planner::add_step_for_command(Task& task, const Job& job,
                                   const std::vector<protocol::Bind>& inputs) const {
    const auto& python = toolbox_.usual_python();  // It may be the program, and need help to start.
    task.steps.push_back(
        step_for({job.argv, python ? python->environment : Environment{}}, task, job, inputs));
}

Task Planner::prepare(Job& job, const protocol::TemplateReady& preloaded) const {
    if (job.terminal) throw PolicyError{"terminal: it needs a session"};
    levels::check_job_for(level_, job, false);
    if (wasmtime_) wasmtime_->check_ready(job.language);
    Task task = task_for(job);
    const auto inputs = inputs_with(job.read);
    if (job.argv.empty()) add_steps_for_source(task, job, inputs, preloaded);
    if (!job.argv.empty()) add_step_for_command(task, job, inputs);
    if (wasmtime_) complete_for_wasm(task, job, *wasmtime_);
    if (!job.overlay.empty()) task.tree = std::make_shared<overlay::Tree>();
    return task;
}

}  // namespace agentbox::host
