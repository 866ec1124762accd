#include "cli/commands.hpp"

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include "cli/recording_flags.hpp"
#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

void add_files(CLI::App& command, const char* flag, const char* value_name,
               std::vector<std::filesystem::path>& to, const char* help) {
    command.add_option(flag)
        ->description(help)
        ->type_name(value_name)
        ->take_all()
        ->each([&to](const std::string& value) { to.emplace_back(value); });
}

}  // namespace

AuditCommand::AuditCommand(CLI::App& app, PolicyFlags& policy)
    : audit_{app.add_subcommand("audit", "Check, read and add to an audit log")->require_subcommand(1)},
      policy_{policy} {
    auto& verify = add("verify", "Find edited, missing and reordered records, and print the head");
    add_trust(verify);
    verify.add_flag("--json", json_, "As JSON");

    add_show();

    auto& replay =
        add("replay", "Run a recorded call again, within the policy given here, and show what differs");
    replay.add_option("call_id", subject_, "The call's id, or its start; by default the last call")
        ->type_name("ID");
    replay.add_flag("--json", json_, "As JSON");
    policy_.add_to(replay);

    add_review();

    auto& respond = add("respond", "Record the response to an incident");
    respond.add_option("incident", subject_, "Its id, or its call's")->type_name("INCIDENT")->required();
    respond.add_option("--action", remark_, "What was done")->type_name("TEXT")->required();
    add_author(respond);

    auto& report = add("report", "Write the evidence for an auditor, as one HTML page");
    add_files(report, "--policy", "FILE", declared_, "A policy that should be in force; it may be repeated");
    report.add_option("--output", output_, "By default, standard output")->type_name("FILE");
    add_trust(report);
}

CLI::App& AuditCommand::add(const char* name, const char* help) {
    auto* command = audit_->add_subcommand(name, help);
    command->add_option("log", log_, "The audit log")->type_name("LOG")->required();
    return *command;
}

void AuditCommand::add_trust(CLI::App& command) {
    add_files(command, "--key", "PEM", trust_.keys,
              "Every record must be signed by this key; it may be repeated");
    add_files(command, "--reviewer-key", "PEM", trust_.reviewer_keys,
              "Reviews and responses may be signed by this one");
    command.add_option("--head", trust_.head, "An earlier head, which the log must still hold")
        ->type_name("HEAD")
        ->check(refuse_empty);
    command.add_option("--after", trust_.after, "The head of the parts that were taken away")
        ->type_name("HEAD");
}

void AuditCommand::add_author(CLI::App& command) {
    command.add_option("--by", author_, "Who says so")->type_name("NAME")->required();
    command.add_option("--audit-key", key_, "Their Ed25519 private key")->type_name("PEM");
}

void AuditCommand::add_show() {
    auto& show = add("show", "List the records that meet every filter");
    const auto filter = [&](const char* flag, std::string& to, const char* value_name, const char* help) {
        show.add_option(flag, to, help)->type_name(value_name);
    };
    filter("--call-id", filter_.call_id, "ID", "Of the call whose id starts so");
    filter("--agent", filter_.agent, "NAME", "Of this agent");
    filter("--tenant", filter_.tenant, "NAME", "Of this tenant");
    filter("--task", filter_.task, "NAME", "Of this task");
    filter("--type", filter_.type, "TYPE", "Such as start, end or incident");
    filter("--outcome", filter_.outcome, "OUTCOME", "Such as timeout");
    filter("--severity", filter_.severity, "SEVERITY", "With a violation this bad or worse");
    filter("--since", filter_.since, "TIME", "In UTC, as 2030-01-31T09:30, or an age such as 2h");
    filter("--until", filter_.until, "TIME", "Likewise");
    auto* full = show.add_flag("--full", full_, "With the code, output and every other field");
    show.add_flag("--json", json_, "The records themselves")->excludes(full);
}

void AuditCommand::add_review() {
    auto& review = add("review", "Record a signed approval of a policy, or a finding and its fix");
    add_author(review);
    auto* note = review.add_option("--note", remark_, "What the review found")->type_name("TEXT");
    auto* finding =
        review.add_option("--finding", finding_, "Record this finding instead")->type_name("TEXT");
    finding->excludes(note);
    review.add_option("--fix", remark_, "How it was fixed")->type_name("TEXT")->needs(finding);
    policy_.add_to(review);
}

bool AuditCommand::was_chosen() const {
    return audit_->parsed();
}

int AuditCommand::run() const {
    const auto name = audit_->get_subcommands().front()->get_name();
    if (name == "verify") {
        const auto integrity = audit::verify(log_, trust_);
        print(integrity, json_);
        return integrity.ok() ? 0 : 1;
    }
    if (name == "replay") {
        const auto replay = audit::replay(log_, subject_, policy_.to_policy());
        print(replay, json_);
        return replay.differences.empty() ? 0 : 1;
    }
    if (name == "show") {
        show();
    } else if (name == "report") {
        report();
    } else {
        write_to(STDOUT_FILENO, fmt::format("head: {}\n", add_statement(name)));
    }
    return 0;
}

void AuditCommand::show() const {
    const auto text_style = full_ ? audit::Style::full : audit::Style::brief;
    const auto damaged =
        audit::show(log_, filter_, json_ ? audit::Style::json : text_style,
                    [](std::string_view text) { write_to(STDOUT_FILENO, fmt::format("{}\n", text)); });
    if (damaged > 0)
        note(fmt::format("lines that were edited or are not records: {}; see audit verify", damaged));
}

void AuditCommand::report() const {
    std::vector<Policy> declared;
    declared.reserve(declared_.size());
    for (const auto& file : declared_) declared.push_back(Policy::load(file));
    const auto page = audit::report(log_, declared, trust_);
    if (!output_) return static_cast<void>(write_to(STDOUT_FILENO, page));
    audit::save_report(page, *output_);
}

std::string AuditCommand::add_statement(const std::string& name) const {
    const AuditLog log{log_, key_};
    if (name == "respond") return audit::respond(log, subject_, author_, remark_);
    if (finding_) return audit::record_finding(log, *finding_, author_, remark_);
    const auto policy = policy_.to_policy();
    auto head = audit::review_policy(log, policy, author_, remark_);
    if (policy == Policy{}) note("that approves the default policy; --policy names another");
    return head;
}

}  // namespace agentbox::cli
