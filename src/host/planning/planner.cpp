#include "host/planning/planner.hpp"

#include <algorithm>

#include "base/launcher/helper_process.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/images/images.hpp"
#include "features/images/internal_options.hpp"
#include "features/languages/warm_python.hpp"
#include "levels/root/compile.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/image_name.hpp"
#include "model/policy/language_table.hpp"
#include "model/policy/narrowing.hpp"

namespace agentbox::host {
namespace {

constexpr ByteSize most_file_bytes_ever = gibibytes(16);

/// Refuses a policy that does not suit the level before any image is unpacked.
levels::Runtimes checked_runtimes(const Policy& policy, Isolation level) {
    levels::check_policy_for(level, policy);
    if (level == Isolation::microvm && policy::is_emulated_under_risk(policy))
        throw HostError{R"(microvm.accelerator = "emulated" is no boundary, so it satisfies no risk)"};
    return images::runtimes_for(policy);
}

/// The policy with the languages and variables that the level adds.
Policy with_level_additions(Policy policy, const levels::Traits& level,
                            const std::optional<levels::Wasmtime>& wasmtime) {
    if (wasmtime) policy.languages = wasmtime->languages(policy.limits);
    policy.environment.merge(level.variables(launcher::helper_folder()));
    return policy;
}

std::string working_folder_of(const Job& job, const Places& places) {
    if (job.cwd.empty()) return places.working_folder;
    std::string folder = (std::filesystem::path{places.working_folder} / job.cwd).lexically_normal();
    if (folder.size() > 1 && folder.ends_with('/')) folder.pop_back();
    return folder;
}

/// The files come back in the host's memory, so a large disk does not raise this. An overlay's must all come.
std::uint64_t most_returned_bytes(const Policy& policy, bool has_overlay) {
    const auto most = policy.limits.disk.value_or(policy.limits.memory.value_or(most_file_bytes_ever));
    return (policy.filesystem.storage == Storage::disk && !has_overlay ? std::min(most, bounds::input) : most)
        .bytes;
}

/// Whether PYTHONPATH may reach the workspace or an input. The template sees neither, so it would miss a
/// sitecustomize.py there.
bool imports_from(const std::vector<protocol::Bind>& inputs, const Environment& environment) {
    const auto path = environment.find("PYTHONPATH");
    if (path == environment.end()) return false;
    return std::ranges::any_of(sys::split(path->second, ":"), [&](std::string_view folder) {
        return !folder.starts_with('/') || sys::is_within(folder, layout::workspace) ||
               std::ranges::any_of(inputs,
                                   [&](const auto& input) { return sys::is_within(folder, input.at); });
    });
}

std::vector<std::string> assignments(const Environment& environment) {
    std::vector<std::string> list;
    for (const auto& [name, value] : environment) list.push_back(sys::format("{}={}", name, value));
    return list;
}

/// The key has the tenant, so a module that subverts the compiler can spoil only its own entry, for its own
/// tenant.
std::string wasm_cache_key(const PlannedJob& planned, const protocol::Start& compile, const Job& job,
                           bool reads_files) {
    std::string bytes;
    protocol::Writer writer{bytes};
    writer.put(job.tenant);
    writer.put(compile.argv);
    writer.put(planned.program.source);
    if (!reads_files) return bytes;
    writer.put(compile.environment);
    for (const auto& [name, content] : planned.job.files) {
        writer.put(name);
        writer.put(content);
    }
    return bytes;
}

/// Names the folders that the module may read, and looks for its compiled form in the cache.
void complete_for_wasm(PlannedJob& planned, const Job& job, const levels::Wasmtime& wasmtime) {
    constexpr const char* compiled_name = "main.cwasm";
    Program& program = planned.program;
    for (const auto& input : program.run.cell.inputs) program.run.start.argv.push_back(input.at);
    const bool is_c = job.language != "wasm";
    // C is not cached if it could include a header of the host's, which may change.
    if (!program.compile || (is_c && (!program.run.cell.inputs.empty() || !program.run.cell.overlay.empty())))
        return;

    const levels::CachedModule cached{wasmtime.folder(),
                                      wasm_cache_key(planned, program.compile->start, job, is_c)};
    if (auto module = cached.load()) {
        program.compilation->result =
            std::make_unique<Result>(Result{.outcome = Outcome::exited, .exit_code = 0});
        program.compilation->result->files[compiled_name] = std::move(*module);
        return;
    }
    program.compilation->keep = [cached](const Result& compiler) {
        if (const auto module = compiler.files.find(compiled_name);
            compiler.ok() && module != compiler.files.end())
            cached.keep(module->second);
    };
}

}  // namespace

Planner::Planner(const Policy& policy, Isolation level, const Options& options,
                 const std::optional<std::string>& tenant)
    : Planner{policy::for_image(policy), levels::traits_of(level), options, checked_runtimes(policy, level)} {
    if (!tenant) return;
    const Quota& quota = policy.tenants.at(*tenant);
    if (quota.cpus || quota.memory || quota.processes)
        plan_.cell.limits.quota = {*tenant, quota.cpus, policy::bytes_of(quota.memory), quota.processes};
}

Planner::Planner(const Policy& policy, const levels::Traits& level, const Options& options,
                 levels::Runtimes runtimes)
    : policy_{policy},
      level_{level},
      wasmtime_{level.runs_only_wasm
                    ? std::optional{levels::Wasmtime{options.python, launcher::helper_folder()}}
                    : std::nullopt},
      root_{runtimes.root()},
      languages_{with_level_additions(policy, level, wasmtime_),
                 options.python,
                 root_,
                 std::move(runtimes),
                 {.helpers = level.runs_only_wasm ? "" : launcher::helper_folder(),
                  .has_mounts = level.has_namespaces,
                  .is_for_building = options.internal && options.internal->builds_compiler_cache}},
      usual_environment_{assignments(languages_.environment())},
      inputs_{policy_, options, level, plan_} {
    const bool may_be_warm = level.may_be_warm(policy);
    if (!may_be_warm && !options.preload.empty())
        throw PolicyError{R"(preload: it needs the host's Python, and isolation = "container" or "process")"};
    // For a single call, a template would only be one more interpreter to start.
    const bool starts_in_cell = !may_be_warm && can_start_python_in_cells(options);
    const bool wants_warm = policy.warm && (may_be_warm || starts_in_cell) && !options.single_call;
    if (!level.observes) policy_.observe.enabled = false;
    const auto& python = languages_.usual_python();
    const bool preloads = wants_warm && !options.preload.empty();
    if (preloads && !python)
        throw PolicyError{"preload: it needs Python, found on this host and run as python -u -B main.py"};

    const auto& helpers = launcher::helper_folder();
    if (wants_warm && python && level.has_namespaces)
        root_.add_bind(layout::python_template, helpers / "python");
    plan_ = levels::plan_limits_and_rules(policy_, languages_.program_folders(), languages_.runtimes());
    if (auto* venv = level.has_namespaces && !options.single_call ? session_venv() : nullptr)
        venv->share_commands(root_);
    level.complete_plan(plan_, policy_, std::exchange(root_, {}), helpers);
    if (options.internal) plan_.store_folder = options.internal->store_folder;
    if (auto& root = plan_.cell.image_root; root && options.internal && options.internal->is_for_a_build) {
        root->is_bare = true;
        if (this->runtimes().working_folder.empty()) root->working_folder = "/";
    }
    if (const auto& image = policy.filesystem.image; image && !policy::names_an_image(*image))
        sys::at_place("filesystem.image",
                      [&] { inputs_.check_may_be_shown({*image, "/"}, sys::resolve_existing(*image)); });
    if (!wants_warm || !python) return;
    const auto script = languages::template_script(
        level.has_namespaces ? layout::python_template : helpers / "python", options.preload, starts_in_cell);
    plan_.python = {python->argv, environment_with(*python, {}), script, preloads, starts_in_cell};
}

/// With filesystem.execute = "runtime", the last restrictions must come before the interpreter's first code.
bool Planner::can_start_python_in_cells(const Options& options) const {
    return level_.runs_tasks && policy_.filesystem.execute == Execute::all && !options.internal &&
           options.spare_cells != 0U;
}

Enforced Planner::planned_protections() const {
    Enforced enforced{.isolation = level_.level, .image = languages_.runtimes().digest};
    if (level_.has_namespaces) enforced.namespaces = {"user", "mount", "pid", "network", "ipc", "uts"};
    if (level_.has_namespaces && level_.has_linux_kernel) enforced.namespaces.emplace_back("cgroup");
    if (level_.level == Isolation::microvm) enforced.accelerator = to_string(policy_.microvm.accelerator);
    enforced.root = plan_.cell.grants_root();
    enforced.writable_root = plan_.cell.has_writable_root();
    enforced.debuggers = plan_.cell.debuggers;
    return enforced;
}

Places Planner::places_for(const Job& job) const {
    Places places;
    if (const auto& image = plan_.cell.image_root) places.working_folder = image->working_folder;
    if (job.overlay.empty()) return places;
    // Otherwise a command would quietly work on the image's own copy of the project.
    places.working_folder = places.workspace =
        sys::at_place("overlay", [&] { return policy::parse_overlay(job.overlay).at; });
    level_.refuse_if(places.workspace != layout::workspace && !level_.runs_tasks, "overlay",
                     "shows it only at /workspace");
    return places;
}

/// The job's user, unless it is the one that every program is.
std::string Planner::other_user_of(const Job& job) const {
    if (job.user.empty() || plan_.cell.grants_root()) return job.user;
    const auto usual = plan_.cell.users.value_or(protocol::UserPlan{}).usual;
    if (job.user == policy_.user || job.user == usual.name || job.user == std::to_string(usual.id)) return {};
    throw PolicyError{
        sys::format(R"(user: every program is {} under this policy; {} needs one with user = "root")",
                    sys::quoted(policy_.user), sys::quoted(job.user))};
}

/// The names that inputs take up in the workspace.
std::vector<std::string> Planner::names_in_workspace(const Inputs& inputs, const Places& places) const {
    std::vector<std::string> names;
    for (const auto& input : inputs) {
        if (level_.has_namespaces && input.at.starts_with(places.workspace + "/"))
            names.push_back(input.at.substr(places.workspace.size() + 1));
    }
    return names;
}

/// The environment, ordered as in a warm call: the template's variables, then the call's new ones.
std::vector<std::string> Planner::environment_with(const languages::Command& command,
                                                   const Environment& own) const {
    if (command.environment.empty() && own.empty()) return usual_environment_;
    Environment shared = languages_.environment();
    shared.insert(command.environment.begin(), command.environment.end());
    Environment added;
    for (const auto& [name, value] : own) (shared.contains(name) ? shared : added)[name] = value;
    auto list = assignments(shared);
    std::ranges::move(assignments(added), std::back_inserter(list));
    return list;
}

PlannedJob Planner::checked(Job& job, Places places) const {
    PlannedJob planned{jobs::take_checked(job, policy_), {std::move(places)}};
    const bool is_binary_module = wasmtime_ && job.source.starts_with('\0');
    planned.program.source = is_binary_module ? job.source : sys::plain_text(job.source);
    return planned;
}

Stage Planner::stage_for(const languages::Command& command, const PlannedJob& planned, const Job& job,
                         const Inputs& inputs) const {
    const Limits& limits = planned.job.limits;
    // One byte past the limit tells that there was more.
    const auto most_output = limits.output ? limits.output->bytes + 1 : protocol::unlimited;
    const Places& places = planned.program.places;
    auto user = other_user_of(job);
    return {
        .cell = {.inputs = inputs,
                 .overlay = inputs_.overlay_source(job.overlay),
                 .workspace = places.workspace},
        .start =
            {
                .argv = command.argv,
                .environment = environment_with(command, job.env),
                .cwd = working_folder_of(job, places),
                .only_this_program = plan_.cell.only_runtime,
                .most_stdout = planned.job.streams_stdout ? protocol::unlimited : most_output,
                .most_stderr = planned.job.streams_stderr ? protocol::unlimited : most_output,
                .collect = places.workspace,
                .skip = planned.program.source_file,
                .most_file_bytes = most_returned_bytes(policy_, !job.overlay.empty()),
                .argv_has_places = job.argv.empty(),
                .collect_mode =
                    job.overlay.empty() ? protocol::CollectMode::files : protocol::CollectMode::everything,
            },
        .timeout = job.timeout ? job.timeout : limits.timeout,
        .user = std::move(user),
    };
}

PlannedJob Planner::plan_call(Job& job, const protocol::TemplateReady& preloaded) const {
    level_.refuse_if(job.terminal && (!level_.has_namespaces || wasmtime_), "terminal", "has none");
    level_.check_job(job, false);
    if (wasmtime_) wasmtime_->check_ready(job.language);
    PlannedJob planned = checked(job, places_for(job));
    const auto inputs = inputs_.inputs_with(job.read);
    auto writes = inputs_.writes_for(job, inputs);
    if (job.argv.empty()) {
        plan_source(planned, job, inputs, preloaded);
    } else {
        plan_command(planned, job, inputs);
    }
    plan_caches(planned, job, !inputs.empty() || !writes.empty() || !job.overlay.empty());
    if (planned.program.compile) planned.program.compile->cell.writes = writes;
    planned.program.run.cell.writes = std::move(writes);
    if (job.terminal) planned.program.run.start.terminal = {job.terminal->rows, job.terminal->columns};
    if (wasmtime_) complete_for_wasm(planned, job, *wasmtime_);
    return planned;
}

void Planner::plan_command(PlannedJob& planned, const Job& job, const Inputs& inputs) const {
    // The command may be the usual Python, and then needs its variables.
    const auto& python = languages_.usual_python();
    planned.program.run =
        stage_for({job.argv, python ? python->environment : Environment{}}, planned, job, inputs);
}

/// `sees_other_files` is whether the cell has files that are not in the job.
void Planner::plan_caches(PlannedJob& planned, const Job& job, bool sees_other_files) const {
    const auto& caches = languages_.caches();
    Program& program = planned.program;
    const auto* language = policy::find_built_in(job.language, policy_.languages);
    if (!job.argv.empty() || (language != nullptr && language->name == "bash")) {
        program.caches = caches.for_command(job.argv.empty() ? job.source : sys::joined(job.argv, " "),
                                            planned.job.files, sees_other_files);
    } else if (language != nullptr) {
        program.caches = caches.for_source(language->name, job.source, planned.job.files);
        if (program.compile)
            caches.add_libraries(language->name, planned.job.files.contains("go.mod") || !job.overlay.empty(),
                                 program.compile->start.argv, program.compile->start.environment);
    }
}

void Planner::plan_source(PlannedJob& planned, const Job& job, const Inputs& inputs,
                          const protocol::TemplateReady& preloaded) const {
    const Places& places = planned.program.places;
    const auto mounted = names_in_workspace(inputs, places);
    const auto overlay = inputs_.overlay_source(job.overlay);
    const auto is_taken = [&](const std::string& name) {
        const auto overlaps = [&](const auto& other) {
            return sys::is_within(name, other) || sys::is_within(other, name);
        };
        const auto whole = sys::join(places.workspace, name);
        return (overlay.empty() && runtimes().is_shown_as_built && runtimes().resolve(whole)) ||
               (!overlay.empty() && sys::try_status(sys::join(overlay, sys::split(name, "/").front()))) ||
               jobs::collides(planned.job.files, name) || std::ranges::any_of(mounted, overlaps);
    };
    const auto commands = languages_.commands(
        job.language, planned.program.source,
        working_folder_of(job, places) == places.workspace ? "" : places.workspace, is_taken);
    plan_commands(planned, job, inputs, commands);
    auto argv = planned.program.run.start.argv;
    // An image's working folder is seldom the workspace.
    if (plan_.python.starts_in_cell && argv.back() == layout::python_script) argv.back() = "main.py";
    if (!commands.compile && argv == plan_.python.argv) make_warm_if_equivalent(planned, job, preloaded);
}

/// That interpreter has become the usual user, and has read a root that no input had changed.
bool Planner::suits_started_python(const Stage& run, const Job& job) const {
    return run.start.action == protocol::Action::program && run.user.empty() && run.cell.inputs.empty() &&
           run.cell.overlay.empty() && job.write.empty() && policy_.filesystem.write.empty() &&
           !job.env.contains("HOME");
}

void Planner::plan_commands(PlannedJob& planned, const Job& job, const Inputs& inputs,
                            const languages::RunCommands& given) const {
    Program& program = planned.program;
    const auto commands = languages_.for_call(given, program.source, planned.job.files, job.env);
    program.source_file = commands.file;
    program.build_folder = commands.build;
    if (commands.run.argv.front().starts_with(layout::build)) level_.check_can_run_compiled_code(plan_);
    if (commands.compile) {
        Stage& compile = program.compile.emplace(stage_for(*commands.compile, planned, job, inputs));
        program.compilation = std::make_shared<Compilation>();
        compile.is_compiler = true;
        if (job.compile_timeout) compile.timeout = job.compile_timeout;
        compile.cell.needs_proc = !plan_.cell.proc;  // Compilers find their parts through /proc.
        compile.start.cwd = program.places.workspace;
        compile.start.only_this_program = false;  // A compiler is a chain of programs.
        compile.start.collect = commands.build;
        compile.start.collect_mode = protocol::CollectMode::files;
        compile.start.skip.clear();
    }
    program.run = stage_for(commands.run, planned, job, inputs);
    std::ranges::copy(job.args, std::back_inserter(program.run.start.argv));
    program.run.cell.runs_compiled_code = commands.compile && plan_.cell.only_runtime;
}

/// Makes the program run in a fork of the template, if that would behave exactly like a new interpreter.
void Planner::make_warm_if_equivalent(PlannedJob& planned, const Job& job,
                                      const protocol::TemplateReady& preloaded) const {
    Stage& run = planned.program.run;
    auto present = names_in_workspace(run.cell.inputs, planned.program.places);
    if (!run.cell.overlay.empty())
        std::ranges::copy(sys::list_folder(run.cell.overlay), std::back_inserter(present));
    const auto shadows = [&](const std::string& name) { return languages::shadows_module(name, preloaded); };
    const auto changes_startup = [&](const auto& variable) {
        return languages_.environment().contains(variable.first) ||
               languages::matters_at_startup(variable.first, preloaded);
    };
    const bool can_be_warm = has_warm_path() && !job.terminal && run.cell.workspace == layout::workspace &&
                             !imports_from(run.cell.inputs, languages_.environment()) &&
                             std::ranges::none_of(job.env, changes_startup) &&
                             std::ranges::none_of(present, shadows) &&
                             std::ranges::none_of(planned.job.files, shadows, &Files::value_type::first);
    if (!can_be_warm || (plan_.python.starts_in_cell && !suits_started_python(run, job))) return;

    run.cell.kind = protocol::CellKind::python;
    auto whole_environment = std::exchange(run.start.environment, {});
    run.start_if_cold.emplace(run.start).environment = std::move(whole_environment);
    Environment own;  // The template has the rest.
    // Without mounts, the writable folders have different paths in each cell, so init must get these
    // variables to rewrite them.
    for (const auto& [name, place] : layout::place_variables) {
        if (!level_.has_namespaces && !policy_.environment.contains(name)) own[name] = place;
    }
    own.insert(job.env.begin(), job.env.end());
    run.start.environment = assignments(own);
}

}  // namespace agentbox::host
