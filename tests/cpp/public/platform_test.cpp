#include "fixtures.hpp"

using namespace agentbox;

TEST_CASE("scans, tools, standing and learning are all reachable from C++") {
    const ScratchFolder folder;
    const auto store = folder / "agents.db";
    const auto log = folder / "log";

    const auto report = scan("import os\nimport socket as s");
    REQUIRE(report.findings.size() == 1);
    CHECK(report.findings.front().line == 2);
    CHECK(report.blocks());

    Policy policy;
    policy.risk.tier = 2;
    policy.provisional = {.store = store, .promote_after = 1};
    const Manifest tool{.name = "t", .allow = {"example.com"}};
    CHECK(explain(policy, {.tool = tool}).grant.policy.scan.mode == Scan::Mode::block);
    CHECK(check(policy).empty());

    Sandbox box{policy, {.audit_log = {log}, .review = [](const Job&, const ScanReport&) { return false; }}};
    CHECK(box.register_tool(tool).size() == 1);
    CHECK(box.run({.source = "exec(input())", .agent = "a", .tool = "t"}).outcome == Outcome::blocked);
    CHECK(agents::list(store) == std::vector<agents::Record>{{{"a"}, Standing::provisional, 0, 1}});
    CHECK(box.run({.source = "pass", .agent = "a", .tool = "t"}).ok());
    CHECK(agents::list(store).front().standing == Standing::trusted);
    agents::set(store, {"a"}, Standing::quarantined, "operator");
    CHECK(box.run({.source = "pass", .agent = "a"}).outcome == Outcome::blocked);
    CHECK(audit::learn(log).policy.limits.timeout < policy.limits.timeout);
}
