#include "cli/commands.hpp"

#include <CLI/CLI.hpp>
#include <agentbox/audit.hpp>
#include <nlohmann/json.hpp>

#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

struct SubjectFlags {
    std::optional<std::string> tool;
    std::optional<std::string> tenant;
    bool provisional = false;
    std::string log;
    audit::Filter filter;
    bool whole = false;
};

int show_policy(const Policy& policy, const Commands& commands, const SubjectFlags& /*flags*/) {
    write_to(STDOUT_FILENO, commands.json ? policy.to_json() + "\n" : policy.to_toml());
    return 0;
}

int explain_policy(const Policy& policy, const Commands& commands, const SubjectFlags& flags) {
    const auto tool = flags.tool ? std::optional{Manifest::load(*flags.tool)} : std::nullopt;
    print(explain(policy, {tool, flags.provisional, flags.tenant}, commands.policy.sources()), commands.json);
    return 0;
}

int check_policy(const Policy& policy, const Commands& commands, const SubjectFlags& /*flags*/) {
    const auto warnings = check(policy);
    std::string text = warnings.empty() ? "no warnings\n" : "";
    for (const auto& warning : warnings) text += "warning: " + warning + "\n";
    if (commands.json) text = nlohmann::json{{"warnings", warnings}}.dump(-1, ' ', true) + "\n";
    write_to(STDOUT_FILENO, text);
    return warnings.empty() ? 0 : 1;
}

int learn_policy(const Policy& policy, const Commands& commands, const SubjectFlags& flags) {
    const auto proposal = audit::learn(flags.log, policy, flags.filter);
    if (commands.json) {
        write_to(STDOUT_FILENO, proposal.to_json() + "\n");
        return 0;
    }
    write_to(STDOUT_FILENO, flags.whole ? proposal.policy.to_toml() : proposal.diff);
    for (const auto& line : proposal.notes) note(line);
    if (!flags.whole)
        note(proposal.diff.empty() ? "the policy fits as it is"
                                   : "nothing was changed. To accept it, save what --whole prints");
    return 0;
}

}  // namespace

void add_policy_commands(CLI::App& app, Commands& commands) {
    const auto flags = std::make_shared<SubjectFlags>();
    auto* group =
        app.add_subcommand("policy", "Show, explain, check or learn a policy")->require_subcommand(1);
    const auto add = [&](const char* name, const char* help, decltype(show_policy)* run) -> CLI::App& {
        auto& command = commands.add(*group, name, help, [&commands, flags, run] {
            return run(commands.policy.to_policy(), commands, *flags);
        });
        command.add_flag("--json", commands.json, "As JSON");
        commands.policy.add_to(command);
        return command;
    };
    add("show", "Print the policy as it was given", show_policy);

    auto& explain =
        add("explain", "Print the policy that a call gets, and where each part comes from", explain_policy);
    explain.add_option("--tool", flags->tool, "For the tool with this manifest")->type_name("FILE");
    explain.add_option("--tenant", flags->tenant, "For this tenant")->type_name("NAME");
    explain.add_flag("--provisional", flags->provisional, "For an agent that is not yet trusted");

    add("check", "Warn of dangerous grants, and exit with 1 if there are any", check_policy);

    auto& learn =
        add("learn", "Propose the smallest policy that fits a log's calls, as a diff", learn_policy);
    learn.add_option("log", flags->log, "The audit log")->type_name("LOG")->required();
    learn.add_option("--agent", flags->filter.agent, "From this agent's calls")->type_name("NAME");
    learn.add_option("--tenant", flags->filter.tenant, "From this tenant's")->type_name("NAME");
    learn.add_option("--task", flags->filter.task, "From this task's")->type_name("NAME");
    learn.add_option("--since", flags->filter.since, "From those since then")->type_name("TIME");
    learn.add_flag("--whole", flags->whole, "Print the proposed policy in place of the diff")
        ->excludes("--json");
}

}  // namespace agentbox::cli
