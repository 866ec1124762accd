#include "cli/commands.hpp"

#include <fmt/core.h>
#include <CLI/CLI.hpp>
#include <agentbox/audit.hpp>

#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

struct AuditFlags {
    std::string log;
    bool full = false;
    audit::Trust trust;
    audit::Filter filter;
    std::string subject;  ///< The id of a call or an incident.
    std::string key;
    std::string author;
    std::string remark;
    std::optional<std::string> finding;
    std::vector<std::filesystem::path> declared;
    std::optional<std::string> output;
};

int verify_log(const Commands& commands, const AuditFlags& flags) {
    const auto integrity = audit::verify(flags.log, flags.trust);
    print(integrity, commands.json);
    return integrity.ok() ? 0 : 1;
}

int show_records(const Commands& commands, const AuditFlags& flags) {
    const auto text_style = flags.full ? audit::Style::full : audit::Style::brief;
    const auto damaged =
        audit::show(flags.log, flags.filter, commands.json ? audit::Style::json : text_style,
                    [](std::string_view text) { write_to(STDOUT_FILENO, fmt::format("{}\n", text)); });
    if (damaged > 0)
        note(fmt::format("lines that were edited or are not records: {}; see audit verify", damaged));
    return 0;
}

int replay_call(const Commands& commands, const AuditFlags& flags) {
    const auto replay = audit::replay(flags.log, flags.subject, commands.policy.to_policy());
    print(replay, commands.json);
    return replay.differences.empty() ? 0 : 1;
}

int print_head(const std::string& head) {
    write_to(STDOUT_FILENO, fmt::format("head: {}\n", head));
    return 0;
}

int record_review(const Commands& commands, const AuditFlags& flags) {
    const AuditLog log{flags.log, flags.key};
    if (flags.finding)
        return print_head(audit::record_finding(log, *flags.finding, flags.author, flags.remark));
    const auto policy = commands.policy.to_policy();
    const auto head = audit::review_policy(log, policy, flags.author, flags.remark);
    if (policy == Policy{}) note("that approves the default policy; --policy names another");
    return print_head(head);
}

int record_response(const Commands& /*commands*/, const AuditFlags& flags) {
    return print_head(audit::respond({flags.log, flags.key}, flags.subject, flags.author, flags.remark));
}

int write_report(const Commands& /*commands*/, const AuditFlags& flags) {
    std::vector<Policy> declared;
    declared.reserve(flags.declared.size());
    for (const auto& file : flags.declared) declared.push_back(Policy::load(file));
    const auto page = audit::report(flags.log, declared, flags.trust);
    if (flags.output) audit::save_report(page, *flags.output);
    if (!flags.output) write_to(STDOUT_FILENO, page);
    return 0;
}

void add_trust(CLI::App& command, audit::Trust& trust) {
    add_repeatable(command, "--key", "PEM", append_to(trust.keys),
                   "Every record must be signed by this key; it may be repeated");
    add_repeatable(command, "--reviewer-key", "PEM", append_to(trust.reviewer_keys),
                   "Reviews and responses may be signed by this one");
    command.add_option("--head", trust.head, "An earlier head, which the log must still hold")
        ->type_name("HEAD")
        ->check(refuse_empty);
    command.add_option("--after", trust.after, "The head of the parts that were taken away")
        ->type_name("HEAD");
}

void add_author(CLI::App& command, AuditFlags& flags) {
    command.add_option("--by", flags.author, "Who says so")->type_name("NAME")->required();
    command.add_option("--audit-key", flags.key, "Their Ed25519 private key")->type_name("PEM");
}

void add_filters(CLI::App& show, audit::Filter& filter) {
    show.add_option("--call-id", filter.call_id, "Of the call whose id starts so")->type_name("ID");
    show.add_option("--agent", filter.agent, "Of this agent")->type_name("NAME");
    show.add_option("--tenant", filter.tenant, "Of this tenant")->type_name("NAME");
    show.add_option("--task", filter.task, "Of this task")->type_name("NAME");
    show.add_option("--type", filter.type, "Such as start, end or incident")->type_name("TYPE");
    show.add_option("--outcome", filter.outcome, "Such as timeout")->type_name("OUTCOME");
    show.add_option("--severity", filter.severity, "With a violation this bad or worse")
        ->type_name("SEVERITY");
    show.add_option("--since", filter.since, "In UTC, as 2030-01-31T09:30, or an age such as 2h")
        ->type_name("TIME");
    show.add_option("--until", filter.until, "Likewise")->type_name("TIME");
}

}  // namespace

void add_audit_commands(CLI::App& app, Commands& commands) {
    const auto flags = std::make_shared<AuditFlags>();
    auto* group = app.add_subcommand("audit", "Check, read and add to an audit log")->require_subcommand(1);
    const auto add = [&](const char* name, const char* help, decltype(verify_log)* run) -> CLI::App& {
        auto& command =
            commands.add(*group, name, help, [&commands, flags, run] { return run(commands, *flags); });
        command.add_option("log", flags->log, "The audit log")->type_name("LOG")->required();
        return command;
    };

    auto& verify =
        add("verify", "Find edited, missing and reordered records, and print the head", verify_log);
    add_trust(verify, flags->trust);
    verify.add_flag("--json", commands.json, "As JSON");

    auto& show = add("show", "List the records that meet every filter", show_records);
    add_filters(show, flags->filter);
    auto* full = show.add_flag("--full", flags->full, "With the code, output and every other field");
    show.add_flag("--json", commands.json, "The records themselves")->excludes(full);

    auto& replay =
        add("replay", "Run a recorded call again, within the policy given here, and show what differs",
            replay_call);
    replay.add_option("call_id", flags->subject, "The call's id, or its start; by default the last call")
        ->type_name("ID");
    replay.add_flag("--json", commands.json, "As JSON");
    commands.policy.add_to(replay);

    auto& review =
        add("review", "Record a signed approval of a policy, or a finding and its fix", record_review);
    add_author(review, *flags);
    auto* remark = review.add_option("--note", flags->remark, "What the review found")->type_name("TEXT");
    auto* finding = review.add_option("--finding", flags->finding, "Record this finding instead");
    finding->type_name("TEXT")->excludes(remark);
    review.add_option("--fix", flags->remark, "How it was fixed")->type_name("TEXT")->needs(finding);
    commands.policy.add_to(review);

    auto& respond = add("respond", "Record the response to an incident", record_response);
    respond.add_option("incident", flags->subject, "Its id, or its call's")
        ->type_name("INCIDENT")
        ->required();
    respond.add_option("--action", flags->remark, "What was done")->type_name("TEXT")->required();
    add_author(respond, *flags);

    auto& report = add("report", "Write the evidence for an auditor, as one HTML page", write_report);
    add_repeatable(report, "--policy", "FILE", append_to(flags->declared),
                   "A policy that should be in force; it may be repeated");
    report.add_option("--output", flags->output, "By default, standard output")->type_name("FILE");
    add_trust(report, flags->trust);
}

}  // namespace agentbox::cli
