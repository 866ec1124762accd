#include "cli/commands.hpp"

#include <CLI/CLI.hpp>
#include <agentbox/agentbox.hpp>

#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

struct HostFlags {
    std::string level;
    bool wants_profile = false;
    bool wants_junit = false;
};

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
