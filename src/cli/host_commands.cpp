#include "cli/commands.hpp"

#include <CLI/CLI.hpp>
#include <agentbox/agentbox.hpp>

#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

struct HostFlags {
    std::string level;
    std::optional<std::string> path;
    std::string runtime = "python";
    std::vector<std::string> packages;
    bool wants_profile = false;
    bool wants_junit = false;
};

void add_image_commands(CLI::App& app, Commands& commands, const std::shared_ptr<HostFlags>& flags) {
    auto* image = app.add_subcommand("image", "Build or unpack a root for filesystem.image");
    image->require_subcommand(1);
    auto& build = commands.add(*image, "build", "Make a root with one runtime and no other program", [flags] {
        build_image(flags->path.value_or(""), flags->runtime, flags->packages);
        return 0;
    });
    build.add_option("folder", flags->path, "A new folder")->type_name("DIR")->required();
    build.add_option("--runtime", flags->runtime, "python, the default, or javascript")
        ->type_name("LANGUAGE");
    build.add_option("--package", flags->packages, "Add an installed Python package, and what it requires")
        ->type_name("NAME")
        ->allow_extra_args(false);

    const auto run_unpack = [&commands, flags] {
        Policy policy = commands.policy.to_policy();
        if (const auto& path = flags->path)
            policy.filesystem.image = std::filesystem::absolute(path->empty() ? "." : *path);
        write_to(STDOUT_FILENO, unpack_image(policy) + "\n");
        return 0;
    };
    auto& unpack =
        commands.add(*image, "unpack", "Verify and cache an image, and print its digest", run_unpack);
    unpack.add_option("image", flags->path, "By default, the policy's")->type_name("PATH");
    commands.policy.add_file_to(unpack);
}

int run_doctor(const Commands& commands, const HostFlags& flags) {
    if (flags.wants_profile) {
        write_to(STDOUT_FILENO, apparmor_profile());
        return 0;
    }
    const auto diagnosis = doctor(commands.policy.to_policy());
    print(diagnosis, commands.json);
    return diagnosis.ok ? 0 : 1;
}

int run_verify(const Commands& commands, const HostFlags& flags) {
    const Policy policy = commands.policy.to_policy();
    const auto verification = verify(policy, commands.recording.to_options());
    if (flags.wants_junit) write_to(STDOUT_FILENO, verification.to_junit());
    if (!flags.wants_junit) print(verification, commands.json);
    return verification.ok() ? 0 : 1;
}

}  // namespace

void add_host_commands(CLI::App& app, Commands& commands) {
    const auto flags = std::make_shared<HostFlags>();
    auto& preparation = commands.add(app, "prepare", "Fetch or build what a level needs, once", [flags] {
        prepare(Policy::from_toml("", {"isolation=" + flags->level}).isolation.front(), note);
        return 0;
    });
    preparation.add_option("level", flags->level, "microvm or wasm")->type_name("LEVEL")->required();
    add_image_commands(app, commands, flags);

    auto& diagnosis =
        commands.add(app, "doctor", "Show what works on this host, and how to fix what does not",
                     [&commands, flags] { return run_doctor(commands, *flags); });
    diagnosis.add_flag("--json", commands.json, "As JSON instead of a table");
    diagnosis.add_flag("--apparmor-profile", flags->wants_profile,
                       "Print the profile that Ubuntu 24.04 needs");
    commands.policy.add_to(diagnosis);

    auto& probe =
        commands.add(app, "verify", "Test the boundary of a policy on this host, with harmless probes",
                     [&commands, flags] { return run_verify(commands, *flags); });
    probe.add_flag("--junit", flags->wants_junit, "As JUnit XML")
        ->excludes(probe.add_flag("--json", commands.json, "As JSON instead of a table"));
    commands.recording.add_log_to(probe);
    commands.policy.add_to(probe);
}

}  // namespace agentbox::cli
