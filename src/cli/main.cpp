#include <unistd.h>

#include <fstream>
#include <iostream>

#include <fmt/core.h>
#include <CLI/CLI.hpp>
#include <agentbox/agentbox.hpp>

#include "cli/batch.hpp"
#include "cli/commands.hpp"
#include "cli/execute.hpp"
#include "cli/policy_flags.hpp"
#include "cli/protected_paths.hpp"
#include "cli/recording_flags.hpp"
#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

struct SourceFlags {
    std::optional<std::string> file;
    std::optional<std::string> code;
    std::optional<std::string> language;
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

int run_scan(Policy policy, const std::optional<std::string>& tool, const SourceFlags& source, bool as_json) {
    if (tool) policy = intersect(policy, Manifest::load(*tool)).policy;
    Job job = job_from(source, policy);
    const auto report = scan(std::move(job.source), job.language, policy);
    print(report, as_json);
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

CLI::App* add_batch(CLI::App& app, BatchFlags& flags) {
    auto* batch = app.add_subcommand("batch", "Run many jobs, each in a cell of its own");
    batch
        ->add_option("jobs", flags.jobs,
                     R"(One {"id", "source", "language", "input"} a line, or - for standard input)")
        ->type_name("JOBS.jsonl")
        ->required();
    batch->add_option("--results", flags.results, "Write the results here, and resume from those that it has")
        ->type_name("FILE");
    batch->add_option("--parallel", flags.parallel, "Jobs at once; by default, one for each core")
        ->type_name("N")
        ->check(CLI::Range(1, 100'000).description(""));
    add_preload(*batch, flags.preload);
    batch->add_flag("--json")->description("The results are always JSON");
    return batch;
}

/// The names of the chosen subcommands, each followed by a space.
std::string chosen_commands(const CLI::App& app) {
    std::string names;
    for (auto chosen = app.get_subcommands(); !chosen.empty(); chosen = chosen.front()->get_subcommands())
        names += chosen.front()->get_name() + " ";
    return names;
}

int dispatch(int argc, char** argv) {
    PolicyFlags policy_flags;
    RecordingFlags recording;
    OutputFlags output_flags;
    SourceFlags source;
    BatchFlags batch_flags;
    std::vector<std::string> command;

    CLI::App app{"Runs code in a fresh Linux sandbox.", "agentbox"};
    app.set_version_flag("--version", std::string{version()});
    app.require_subcommand(0, 1);

    auto* run = app.add_subcommand("run", "Run source code");
    add_source(*run, source);

    auto* exec =
        app.add_subcommand("exec", "Run a command, with no shell: exec [options] -- COMMAND [ARG...]");
    exec->add_option("command", command, "The program and its arguments")->type_name("COMMAND");

    auto* shell = app.add_subcommand("shell", "Try a policy by hand, with bash in a session");
    auto* batch = add_batch(app, batch_flags);

    auto* read = app.add_subcommand("scan", "Judge source against the policy, without running it");
    add_source(*read, source);
    std::optional<std::string> tool;
    read->add_option("--tool", tool, "Against what this manifest gets of it")->type_name("FILE");
    read->add_flag("--json", output_flags.json, "As JSON");

    PolicyCommand policies{app, policy_flags};  // NOLINT(*-const-correctness): parsing fills it in.
    AgentsCommand agents{app, recording};       // NOLINT(*-const-correctness)

    PreparationCommands preparation{app, policy_flags};  // NOLINT(*-const-correctness)

    auto* doctor_command =
        app.add_subcommand("doctor", "Show what works on this host, and how to fix what does not");
    doctor_command->add_flag("--json", output_flags.json, "As JSON instead of a table");
    bool wants_profile = false;
    doctor_command->add_flag("--apparmor-profile", wants_profile,
                             "Print the profile that Ubuntu 24.04 needs");

    auto* probe =
        app.add_subcommand("verify", "Test the boundary of a policy on this host, with harmless probes");
    bool wants_junit = false;
    probe->add_flag("--junit", wants_junit, "As JUnit XML")
        ->excludes(probe->add_flag("--json", output_flags.json, "As JSON instead of a table"));
    recording.add_log_to(*probe);

    AuditCommand audit{app, policy_flags};  // NOLINT(*-const-correctness)

    PythonCommands in_python{app, policy_flags, recording};  // NOLINT(*-const-correctness)

    for (auto* each : {run, exec, shell, batch, read, doctor_command, probe}) policy_flags.add_to(*each);
    for (auto* each : {run, exec, shell, batch}) recording.add_all_to(*each);
    for (auto* each : {run, exec, shell}) output_flags.overlay.add_to(*each);
    for (auto* each : {run, exec}) add_output_flags(*each, output_flags);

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
                                      exec->parsed() ? "put -- before the command, or " : "",
                                      chosen_commands(app))};
    }
    if (end_of_options != arguments.end()) {
        if (!command.empty()) command.emplace_back("--");
        command.insert(command.end(), end_of_options + 1, arguments.end());
    }
    if (app.get_subcommands().empty()) {
        std::cerr << app.help();
        return own_failure;
    }

    if (wants_profile) {
        write_to(STDOUT_FILENO, apparmor_profile());
        return 0;
    }

    if (in_python.was_chosen()) in_python.run();
    if (audit.was_chosen()) return audit.run();
    if (policies.was_chosen()) return policies.run();
    if (agents.was_chosen() || preparation.was_chosen()) {
        agents.was_chosen() ? agents.run() : preparation.run();
        return 0;
    }

    const Policy policy = policy_flags.to_policy();
    if (doctor_command->parsed()) {
        const auto diagnosis = doctor(policy);
        print(diagnosis, output_flags.json);
        return diagnosis.ok ? 0 : 1;
    }
    if (probe->parsed()) {
        const auto verification = verify(policy, recording.to_options());
        if (wants_junit) write_to(STDOUT_FILENO, verification.to_junit());
        if (!wants_junit) print(verification, output_flags.json);
        return verification.ok() ? 0 : 1;
    }
    if (read->parsed()) return run_scan(policy, tool, source, output_flags.json);
    const ProtectedPaths protected_paths{*app.get_subcommands().front(), policy};
    if (batch_flags.results) protected_paths.check("--results", *batch_flags.results);
    if (shell->parsed()) return run_shell(policy, recording, output_flags.overlay, protected_paths);
    if (batch->parsed()) return run_batch(policy, recording, batch_flags);
    if (exec->parsed() && command.empty())
        throw PolicyError{"exec takes a command: agentbox exec -- COMMAND [ARG...]"};
    return execute(policy, recording, run->parsed() ? job_from(source, policy) : Job{.argv = command},
                   output_flags, protected_paths);
}

}  // namespace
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
