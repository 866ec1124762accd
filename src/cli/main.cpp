#include <unistd.h>

#include <fstream>
#include <iostream>

#include <fmt/core.h>
#include <CLI/CLI.hpp>
#include <agentbox/agentbox.hpp>

#include "cli/batch.hpp"
#include "cli/commands.hpp"
#include "cli/execute.hpp"
#include "cli/protected_paths.hpp"
#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

struct SourceFlags {
    std::optional<std::string> file;
    std::optional<std::string> code;
    std::optional<std::string> language;
};

struct RunFlags {
    SourceFlags source;
    std::vector<std::string> command;
    OutputFlags output;
    BatchFlags batch;
    std::optional<std::string> tool;
};

std::string read_source(const std::string& file) {
    std::ifstream stream{file == "-" ? "/dev/stdin" : file, std::ios::binary};
    std::string source;
    std::string block(kibibytes(64).bytes, '\0');
    while (stream && source.size() <= bounds::source.bytes) {
        stream.read(block.data(), static_cast<std::streamsize>(block.size()));
        source.append(block, 0, stream.gcount());
    }
    if (!stream && !stream.eof()) {
        throw PolicyError{
            fmt::format("cannot read \"{}\": {}. Check the path, or give the code itself with -c",
                        printable(file), std::generic_category().message(errno))};
    }
    if (source.size() > bounds::source.bytes) {
        throw PolicyError{fmt::format("\"{}\" is larger than {}, the most for source; pass data with --read",
                                      printable(file), to_string(bounds::source))};
    }
    return source;
}

Job job_from(const SourceFlags& flags, const Policy& policy) {
    if (flags.file.has_value() == flags.code.has_value())
        throw PolicyError{"give a FILE or -c CODE, and not both"};
    const std::filesystem::path file = flags.file.value_or("");
    Job job{.source = flags.code ? *flags.code : read_source(file)};
    if (const auto language = flags.language ? flags.language : language_of(file, policy)) {
        job.language = *language;
    } else if (file.has_extension()) {
        throw PolicyError{
            fmt::format("cannot tell the language of \"{}\"; name it with -l", printable(file.native()))};
    }
    return job;
}

void add_source(CLI::App& command, SourceFlags& source) {
    command.add_option("file", source.file, "The source, or - for standard input")->type_name("FILE");
    command.add_option("-c,--code", source.code, "The source itself")->type_name("CODE");
    command.add_option("-l,--language", source.language, "By default from the file's extension, else python")
        ->type_name("LANGUAGE");
}

int run_scan(const Commands& commands, const RunFlags& flags) {
    Policy policy = commands.policy.to_policy();
    if (flags.tool) policy = intersect(policy, Manifest::load(*flags.tool)).policy;
    Job job = job_from(flags.source, policy);
    const auto report = scan(std::move(job.source), job.language, policy);
    print(report, commands.json);
    return report.blocks() ? exit_status({.outcome = Outcome::blocked}) : 0;
}

void add_output_flags(CLI::App& command, OutputFlags& output_flags) {
    auto* output =
        command.add_option("--output", output_flags.output_folder, "Save the files made or changed here");
    output->type_name("DIR");
    command.add_flag("--overwrite", output_flags.overwrite, "Let --output replace files")->needs(output);
    command.add_flag("--json", output_flags.json,
                     "Print the result as JSON instead of passing output through");
}

/// Those that `batch` and `check-data` share.
void add_batch_flags(CLI::App& batch, BatchFlags& flags) {
    batch.add_option("--results", flags.results, "Write the results here, and resume from those that it has")
        ->type_name("FILE");
    batch.add_option("--parallel", flags.parallel, "Jobs at once; by default, one for each core")
        ->type_name("N")
        ->check(CLI::Range(1, 100'000).description(""));
    add_preload(batch, flags.preload);
    batch
        .add_option("-l,--language", flags.defaults.grading.language,
                    "For lines that name none; by default python")
        ->type_name("LANGUAGE");
    batch.add_flag("--allow-shared-process", flags.defaults.grading.allow_shared_process,
                   "Run Python tests that need the answer's process in it");
}

void add_jobs_flags(CLI::App& batch, BatchFlags& flags) {
    batch
        .add_option("jobs", flags.jobs,
                    R"(One {"id", "source", "language", "input"} a line, or - for standard input)")
        ->type_name("JOBS.jsonl")
        ->required();
    batch.add_flag("--stop-at-failure", flags.defaults.grading.stop_at_failure,
                   "Grade each answer only up to its first failed case");
    batch
        .add_option("--keep", flags.defaults.kept_columns,
                    "Pass this column through, whatever key it resembles")
        ->type_name("COLUMN")
        ->allow_extra_args(false);
    batch.add_flag("--json")->description("The results are always JSON");
}

/// `run`, `exec`, `shell`, `batch`, `check-data` and `scan`. If `only` names one, the others lack most flags.
void add_run_commands(CLI::App& app, Commands& commands, RunFlags& flags, std::string_view only) {
    const auto add = [&](const char* name, const char* help, auto run) {
        return &commands.add(app, name, help, [&app, &commands, run] {
            const Policy policy = commands.policy.to_policy();
            return run(policy, ProtectedPaths{*app.get_subcommands().front(), policy});
        });
    };
    auto* run = add("run", "Run source code", [&](const Policy& policy, const ProtectedPaths& paths) {
        return execute(policy, commands.recording, job_from(flags.source, policy), flags.output, paths);
    });
    add_source(*run, flags.source);

    auto* exec = add("exec", "Run a command, with no shell: exec [options] -- COMMAND [ARG...]",
                     [&](const Policy& policy, const ProtectedPaths& paths) {
                         if (flags.command.empty())
                             throw PolicyError{"exec takes a command: agentbox exec -- COMMAND [ARG...]"};
                         return execute(policy, commands.recording, {.argv = flags.command}, flags.output,
                                        paths, terminal_use(policy, commands.policy, flags.output));
                     });
    exec->add_option("command", flags.command, "The program and its arguments")->type_name("COMMAND");

    auto* shell = add("shell", "Try a policy by hand, with bash in a session",
                      [&](const Policy& policy, const ProtectedPaths& paths) {
                          return run_shell(policy, commands.recording, flags.output.overlay, paths);
                      });

    const auto run_lines = [&](const Policy& policy, const ProtectedPaths& paths) {
        if (flags.batch.results) paths.check("--results", *flags.batch.results);
        return run_batch(policy, commands.recording, flags.batch);
    };
    auto* batch = add("batch", "Run or grade many jobs, each in a cell of its own", run_lines);
    add_jobs_flags(*batch, flags.batch);

    auto* check = add("check-data", "Grade a data set's own solutions against its tests",
                      [&flags, run_lines](const Policy& policy, const ProtectedPaths& paths) {
                          flags.batch.defaults.checks_references =
                              flags.batch.defaults.grading.stop_at_failure = true;
                          return run_lines(policy, paths);
                      });
    check->add_option("rows", flags.batch.jobs, "One problem a line, or - for standard input")
        ->type_name("ROWS.jsonl")
        ->required();
    check->add_flag("--json", flags.batch.json, "Also print each problem's grade");
    for (auto* each : {batch, check}) add_batch_flags(*each, flags.batch);

    auto* read = &commands.add(app, "scan", "Judge source against the policy, without running it",
                               [&] { return run_scan(commands, flags); });
    add_source(*read, flags.source);
    read->add_option("--tool", flags.tool, "Against what this manifest gets of it")->type_name("FILE");
    read->add_flag("--json", commands.json, "As JSON");

    for (auto* each : {run, exec, shell, batch, check, read}) {
        if (!only.empty() && each->get_name() != only) continue;
        commands.policy.add_to(*each);
        if (each != read) commands.recording.add_all_to(*each);
        if (each == run || each == exec || each == shell) flags.output.overlay.add_to(*each);
        if (each == run || each == exec) add_output_flags(*each, flags.output);
    }
}

/// The names of the chosen subcommands, each followed by a space.
std::string chosen_commands(const CLI::App& app) {
    std::string names;
    for (auto chosen = app.get_subcommands(); !chosen.empty(); chosen = chosen.front()->get_subcommands())
        names += chosen.front()->get_name() + " ";
    return names;
}

int dispatch(int argc, char** argv) {
    CLI::App app{"Runs code in a fresh Linux sandbox.", "agentbox"};
    app.set_version_flag("--version", std::string{version()});
    app.require_subcommand(0, 1);
    Commands commands;
    RunFlags flags;
    // Describing every command would take a tenth of a short run's time.
    const std::string_view first = argc > 1 ? argv[1] : "";
    const bool is_one_run = first == "run" || first == "exec";
    add_run_commands(app, commands, flags, is_one_run ? first : "");
    for (const auto add : {add_policy_commands, add_agents_commands, add_image_commands, add_host_commands,
                           add_audit_commands, add_python_commands}) {
        if (!is_one_run) add(app, commands);
    }

    // CLI11 would take apart an argument such as "[a,b]", so what follows "--" never reaches it.
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    auto end_of_options = arguments.end();
    if (!arguments.empty() && arguments.front() == "exec")
        end_of_options = std::ranges::find(arguments, "--");
    try {
        app.parse(std::vector<std::string>(std::make_reverse_iterator(end_of_options), arguments.rend()));
    } catch (const CLI::ParseError& error) {
        if (error.get_exit_code() == 0) return app.exit(error);
        throw PolicyError{fmt::format("{}; {}see agentbox {}--help", printable(error.what()),
                                      app.got_subcommand("exec") ? "put -- before the command, or " : "",
                                      chosen_commands(app))};
    }
    if (end_of_options != arguments.end()) {
        if (!flags.command.empty()) flags.command.emplace_back("--");
        flags.command.insert(flags.command.end(), end_of_options + 1, arguments.end());
    }
    for (const auto& [command, action] : commands.actions) {
        if (command->parsed()) return action();
    }
    std::cerr << app.help();
    return own_failure;
}

}  // namespace

CLI::App& Commands::add(CLI::App& parent, const char* name, const char* help, Action action) {
    auto* command = parent.add_subcommand(name, help);
    actions[command] = std::move(action);
    return *command;
}

}  // namespace agentbox::cli

int main(int argc, char** argv) {
    try {
        agentbox::cli::fill_closed_streams();
        return agentbox::cli::dispatch(argc, argv);
    } catch (const std::exception& error) {
        agentbox::cli::note(error.what());
        return agentbox::cli::own_failure;
    }
}
