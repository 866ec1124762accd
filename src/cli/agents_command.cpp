#include "cli/commands.hpp"

#include <fmt/core.h>
#include <CLI/CLI.hpp>
#include <agentbox/agents.hpp>
#include <nlohmann/json.hpp>

#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

using OrderedJson = nlohmann::ordered_json;

struct AgentsFlags {
    std::string store;
    agents::Id id;
    std::string author;
    std::string reason;
};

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

int list_standings(const std::string& store, bool as_json) {
    for (const auto& [id, standing, clean_calls, refusals] : agents::list(store))
        print_line(id, standing, {{"clean_calls", clean_calls}, {"refusals", refusals}},
                   fmt::format("{} clean, {} refused", clean_calls, refusals), as_json);
    return 0;
}

int list_history(const std::string& store, bool as_json) {
    for (const auto& [time, id, standing, by, reason] : agents::history(store))
        print_line(id, standing, {{"time", time}, {"by", by}, {"reason", reason}},
                   fmt::format("{} ({}{})", reason, by.empty() ? "" : by + ", ", time), as_json);
    return 0;
}

int set_standing(const AgentsFlags& flags, Standing standing, const RecordingFlags& recording) {
    const auto known = agents::list(flags.store);
    agents::set(flags.store, flags.id, standing, flags.author, flags.reason,
                recording.to_options().audit_log);
    if (std::ranges::count(known, flags.id, &agents::Record::id) == 0)
        note(name_of(flags.id) +
             " had not been seen. Each version and tenant has a standing apart; see agents list");
    return 0;
}

}  // namespace

void add_agents_commands(CLI::App& app, Commands& commands) {
    const auto flags = std::make_shared<AgentsFlags>();
    auto* group =
        app.add_subcommand("agents", "See and change the standing of agents")->require_subcommand(1);
    const auto add = [&](const char* name, const char* help, Commands::Action action) -> CLI::App& {
        auto& command = commands.add(*group, name, help, std::move(action));
        command.add_option("store", flags->store, "The file that provisional.store names")
            ->type_name("STORE")
            ->required();
        return command;
    };
    const auto add_listing = [&](const char* name, const char* help, decltype(list_history)* list) {
        add(name, help, [&commands, flags, list] {
            return list(flags->store, commands.json);
        }).add_flag("--json", commands.json, "As JSON, one a line");
    };
    const auto add_decision = [&](const char* name, const char* help, Standing standing) {
        auto& command = add(name, help, [&commands, flags, standing] {
            return set_standing(*flags, standing, commands.recording);
        });
        auto& id = flags->id;
        command.add_option("agent", id.agent, "Its name")->type_name("AGENT")->required();
        command.add_option("--agent-version", id.agent_version, "As its calls give it")->type_name("TEXT");
        command.add_option("--tenant", id.tenant, "Likewise")->type_name("NAME");
        command.add_option("--by", flags->author, "Who decided")->type_name("NAME")->required();
        command.add_option("--reason", flags->reason, "Why")->type_name("TEXT");
        commands.recording.add_log_to(command);
        command.remove_option(command.get_option("--audit-content"));  // A standing has no content.
    };
    add_listing("list", "List each agent's standing", list_standings);
    add_listing("history", "List every change of standing", list_history);
    add_decision("promote", "Trust an agent", Standing::trusted);
    add_decision("demote", "Make it provisional; this also lifts a quarantine", Standing::provisional);
    add_decision("quarantine", "Refuse all its calls", Standing::quarantined);
}

}  // namespace agentbox::cli
