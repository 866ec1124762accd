#include "fixtures.hpp"

using namespace agentbox;

namespace {

/// Records one call, and returns its id.
std::string record_call(const AuditLog& log, Job job, const Policy& policy = {}) {
    return Sandbox{policy, {.audit_log = log, .single_call = true}}.exec(std::move(job)).call_id;
}

std::filesystem::path new_signing_key(const ScratchFolder& folder, std::string_view name) {
    const auto made = Sandbox{}.exec({.argv = {"openssl", "genpkey", "-algorithm", "ed25519"}});
    made.check();
    folder.write(name, made.out);
    return folder / name;
}

}  // namespace

TEST_CASE("verify passes a whole log, and finds an edit or a cut") {
    const ScratchFolder folder;
    const auto log = folder / "log";
    record_call({log}, {.argv = {"echo", "original"}});
    const auto whole = audit::verify(log);
    CHECK(whole.ok());
    CHECK(whole.records == 2);
    CHECK(has(whole.to_text(), whole.head));
    CHECK(has(whole.to_json(), R"("ok":true)"));

    auto text = folder.read("log");
    folder.write("log", text.substr(0, text.find('\n') + 1));
    CHECK(audit::verify(log).ok());
    CHECK(has(audit::verify(log, {.head = whole.head}).faults.at(0), "cut short"));

    folder.write("log", text.replace(text.find("original"), 8, "tampered"));
    CHECK(has(audit::verify(log).faults.at(0), "record 1 was edited"));
    CHECK(audit::show(log, {}, audit::Style::brief, [](std::string_view) {}) == 1);
}

TEST_CASE("show gives the records that meet a filter, from rotated parts too") {
    const ScratchFolder folder;
    const AuditLog log{.path = folder / "log", .rotate_at = kibibytes(64)};
    const auto first =
        record_call(log, {.argv = {"true"}, .input = std::string(70'000, 'x'), .agent = "one"});
    record_call(log, {.argv = {"false"}, .agent = "other"});
    REQUIRE(std::distance(std::filesystem::directory_iterator{folder.path()}, {}) > 1);
    CHECK(records_of(log.path).size() == 4);
    CHECK(records_of(log.path, {.call_id = first.substr(0, 12)}) == records_of(log.path, {.agent = "one"}));
    CHECK(has(records_of(log.path, {.agent = "other", .type = "end"}).at(0), R"("exit_code":1)"));
    CHECK(records_of(log.path, {.until = "2001-01-01"}).empty());
    CHECK_THROWS_AS(
        audit::show(log.path, {}, audit::Style::full, [](std::string_view) { throw CallbackFailure{}; }),
        CallbackFailure);
}

TEST_CASE("a log of hashes has no content, and cannot be replayed") {
    const ScratchFolder folder;
    const Job job{.argv = {"cat"}, .input = "confidential"};
    record_call({folder / "full"}, job);
    record_call({.path = folder / "hashes", .content = AuditLog::Content::hashes}, job);
    CHECK(has(folder.read("full"), "confidential"));
    CHECK_FALSE(has(folder.read("hashes"), "confidential"));
    CHECK_ERROR(PolicyError, audit::replay(folder / "hashes"), "hash");
}

TEST_CASE("a call that is dropped with its Sandbox still has its end on record") {
    const ScratchFolder folder;
    static_cast<void>(Sandbox{{}, {.audit_log = {folder / "log"}}}.start(held_job()));
    CHECK(records_of(folder / "log", {.type = "end", .outcome = "cancelled"}).size() == 1);
}

TEST_CASE("a replay gets an input from the ceiling alone, and shows what then differs") {
    const ScratchFolder folder;
    folder.write("data/file", "text");
    Policy policy;
    policy.filesystem.read = {{folder / "data", "/data"}};
    const auto id = record_call({folder / "log"}, {.argv = {"cat", "/data/file"}}, policy);

    const auto same = audit::replay(folder / "log", id, policy);
    CHECK(same.result.out == "text");
    CHECK(same.differences.empty());

    const auto without = audit::replay(folder / "log");
    CHECK(has(without.result.err, "No such file"));
    CHECK(has(without.withheld.at(0), "/data"));
    CHECK(has(without.to_text(), "stdout"));
    CHECK(has(without.to_json(), R"("field":"stdout")"));
    CHECK_ERROR(PolicyError, audit::replay(folder / "log", "unknown"), "unknown");
}

TEST_CASE("reviews and findings are signed, and a reviewer's key vouches for no call") {
    const ScratchFolder folder;
    const AuditLog host{folder / "log", new_signing_key(folder, "host.pem")};
    const AuditLog reviewer{folder / "log", new_signing_key(folder, "reviewer.pem")};
    const audit::Trust trust{.keys = {host.key}, .reviewer_keys = {reviewer.key}};
    record_call(host, {.argv = {"true"}});
    CHECK_ERROR(PolicyError, audit::review_policy({host.path}, {}, "security"), "key");
    CHECK(audit::review_policy(reviewer, {}, "security", "fine").starts_with("3:"));
    const auto head = audit::record_finding(reviewer, "too wide", "security", "narrowed");
    CHECK(audit::verify(host.path, trust).head == head);
    CHECK(audit::verify(host.path, trust).ok());
    CHECK(has(audit::verify(host.path, {.keys = trust.keys}).faults.at(0), "record 3 is signed by a key"));

    record_call(reviewer, {.argv = {"true"}});
    CHECK(has(audit::verify(host.path, trust).faults.at(0), "record 5 is signed by a key"));
}

TEST_CASE("a response must name an incident that the log has") {
    const ScratchFolder folder;
    const AuditLog log{folder / "log"};
    const auto clean = record_call(log, shell_job("echo > /tmp/file"));
    const auto refused = record_call(log, shell_job("echo > /file"));
    CHECK_ERROR(PolicyError, audit::respond(log, clean, "on-call", "paused it"), "no incident");
    const auto head = audit::respond(log, refused, "on-call", "paused it");
    CHECK(audit::verify(log.path).head == head);
    CHECK(has(records_of(log.path, {.call_id = refused, .type = "response"}).at(0), "paused it"));
}

TEST_CASE("learn proposes a policy without what no call used") {
    const ScratchFolder folder;
    record_call({folder / "log"}, {.argv = {"true"}, .agent = "analyst"});
    Policy current;
    current.network.allow = {"unused.example.com"};
    const auto proposal = audit::learn(folder / "log", current, {.agent = "analyst"});
    CHECK(proposal.policy.network.allow.empty());
    CHECK(has(proposal.diff, "unused.example.com"));
    CHECK(has(proposal.to_json(), R"("diff":)"));
    CHECK_ERROR(PolicyError, audit::learn(folder / "log", current, {.agent = "nobody"}), "no call");
}

TEST_CASE("a report shows output as text, and replaces no file but a report") {
    const ScratchFolder folder;
    record_call({folder / "log"}, {.argv = {"echo", "<script>"}});
    const auto page = audit::report(folder / "log", {Policy{}});
    CHECK(has(page, "&#60;script&#62;"));
    CHECK_FALSE(has(page, "<script>"));

    audit::save_report(page, folder / "report.html");
    audit::save_report(page + "\n", folder / "report.html");
    CHECK((folder.read("report.html") == page + "\n"));
    CHECK_ERROR(PolicyError, audit::save_report(page, folder / "log"), "report");
    CHECK(audit::verify(folder / "log").ok());
}
