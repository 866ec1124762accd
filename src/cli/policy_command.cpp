#include "cli/commands.hpp"

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "cli/streams.hpp"

namespace agentbox::cli {

PolicyCommand::PolicyCommand(CLI::App& app, PolicyFlags& flags)
    : command_{app.add_subcommand("policy", "Show, explain, check or learn a policy")->require_subcommand(1)},
      flags_{flags} {
    add("show", "Print the policy as it was given");

    auto& explain = add("explain", "Print the policy that a call gets, and where each part comes from");
    explain.add_option("--tool", tool_, "For the tool with this manifest")->type_name("FILE");
    explain.add_option("--tenant", tenant_, "For this tenant")->type_name("NAME");
    explain.add_flag("--provisional", provisional_, "For an agent that is not yet trusted");

    add("check", "Warn of dangerous grants, and exit with 1 if there are any");

    auto& learn = add("learn", "Propose the smallest policy that fits a log's calls, as a diff");
    learn.add_option("log", log_, "The audit log")->type_name("LOG")->required();
    learn.add_option("--agent", filter_.agent, "From this agent's calls")->type_name("NAME");
    learn.add_option("--tenant", filter_.tenant, "From this tenant's")->type_name("NAME");
    learn.add_option("--task", filter_.task, "From this task's")->type_name("NAME");
    learn.add_option("--since", filter_.since, "From those since then")->type_name("TIME");
    learn.add_flag("--whole", whole_, "Print the proposed policy in place of the diff")->excludes("--json");
}

CLI::App& PolicyCommand::add(const char* name, const char* help) {
    auto* command = command_->add_subcommand(name, help);
    command->add_flag("--json", json_, "As JSON");
    flags_.add_to(*command);
    return *command;
}

bool PolicyCommand::was_chosen() const {
    return command_->parsed();
}

int PolicyCommand::run() const {
    const auto name = command_->get_subcommands().front()->get_name();
    const Policy policy = flags_.to_policy();
    if (name == "check") return check(policy);
    if (name == "learn") {
        learn(policy);
    } else if (name == "explain") {
        const Subject subject{tool_ ? std::optional{Manifest::load(*tool_)} : std::nullopt, provisional_,
                              tenant_};
        print(explain(policy, subject, flags_.sources()), json_);
    } else {
        write_to(STDOUT_FILENO, json_ ? policy.to_json() + "\n" : policy.to_toml());
    }
    return 0;
}

int PolicyCommand::check(const Policy& policy) const {
    const auto warnings = agentbox::check(policy);
    std::string text = warnings.empty() ? "no warnings\n" : "";
    for (const auto& warning : warnings) text += "warning: " + warning + "\n";
    write_to(STDOUT_FILENO, json_ ? nlohmann::json{{"warnings", warnings}}.dump(-1, ' ', true) + "\n" : text);
    return warnings.empty() ? 0 : 1;
}

void PolicyCommand::learn(const Policy& policy) const {
    const auto proposal = audit::learn(log_, policy, filter_);
    if (json_) return static_cast<void>(write_to(STDOUT_FILENO, proposal.to_json() + "\n"));
    write_to(STDOUT_FILENO, whole_ ? proposal.policy.to_toml() : proposal.diff);
    for (const auto& line : proposal.notes) note(line);
    if (!whole_)
        note(proposal.diff.empty() ? "the policy fits as it is"
                                   : "nothing was changed. To accept it, save what --whole prints");
}

}  // namespace agentbox::cli
