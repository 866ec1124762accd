#include "cli/commands.hpp"

#include <fmt/core.h>
#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

using OrderedJson = nlohmann::ordered_json;

struct Decision {
    const char* name;
    Standing standing;
    const char* help;
};

constexpr std::array decisions{
    Decision{"promote", Standing::trusted, "Trust an agent"},
    Decision{"demote", Standing::provisional, "Make it provisional; this also lifts a quarantine"},
    Decision{"quarantine", Standing::quarantined, "Refuse all its calls"}};

std::string name_of(const agents::Id& id) {
    return printable(id.agent + (id.agent_version.empty() ? "" : " version " + id.agent_version) +
                     (id.tenant.empty() ? "" : " of " + id.tenant));
}

void print_line(const agents::Id& id, Standing standing, const OrderedJson& more, const std::string& text,
                bool as_json) {
    OrderedJson fields{{"agent", id.agent},
                       {"agent_version", id.agent_version},
                       {"tenant", id.tenant},
                       {"standing", to_string(standing)}};
    fields.update(more);
    write_to(STDOUT_FILENO,
             as_json ? fields.dump(-1, ' ', true, OrderedJson::error_handler_t::replace) + "\n"
                     : fmt::format("{:<12}{}: {}\n", to_string(standing), name_of(id), printable(text)));
}

}  // namespace

AgentsCommand::AgentsCommand(CLI::App& app, RecordingFlags& recording)
    : command_{app.add_subcommand("agents", "See and change the standing of agents")->require_subcommand(1)},
      recording_{recording} {
    for (auto* each :
         {&add("list", "List each agent's standing"), &add("history", "List every change of standing")})
        each->add_flag("--json", json_, "As JSON, one a line");
    for (const auto& decision : decisions) {
        auto& command = add(decision.name, decision.help);
        command.add_option("agent", id_.agent, "Its name")->type_name("AGENT")->required();
        command.add_option("--agent-version", id_.agent_version, "As its calls give it")->type_name("TEXT");
        command.add_option("--tenant", id_.tenant, "Likewise")->type_name("NAME");
        command.add_option("--by", author_, "Who decided")->type_name("NAME")->required();
        command.add_option("--reason", reason_, "Why")->type_name("TEXT");
        recording.add_log_to(command);
        command.remove_option(command.get_option("--audit-content"));  // A standing has no content.
    }
}

CLI::App& AgentsCommand::add(const char* name, const char* help) {
    auto* command = command_->add_subcommand(name, help);
    command->add_option("store", store_, "The file that provisional.store names")
        ->type_name("STORE")
        ->required();
    return *command;
}

bool AgentsCommand::was_chosen() const {
    return command_->parsed();
}

void AgentsCommand::run() const {
    const auto name = command_->get_subcommands().front()->get_name();
    if (name == "list") {
        for (const auto& [id, standing, clean_calls, refusals] : agents::list(store_))
            print_line(id, standing, {{"clean_calls", clean_calls}, {"refusals", refusals}},
                       fmt::format("{} clean, {} refused", clean_calls, refusals), json_);
    } else if (name == "history") {
        for (const auto& [time, id, standing, by, reason] : agents::history(store_))
            print_line(id, standing, {{"time", time}, {"by", by}, {"reason", reason}},
                       fmt::format("{} ({}{})", reason, by.empty() ? "" : by + ", ", time), json_);
    }
    for (const auto& decision : decisions) {
        if (name != decision.name) continue;
        const auto known = agents::list(store_);
        agents::set(store_, id_, decision.standing, author_, reason_, recording_.to_options().audit_log);
        if (std::ranges::count(known, id_, &agents::Record::id) == 0)
            note(fmt::format(
                "{} had not been seen. Each version and tenant has a standing apart; see agents list",
                name_of(id_)));
    }
}

}  // namespace agentbox::cli
