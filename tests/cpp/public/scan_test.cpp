#include <future>

#include "fixtures.hpp"

using namespace agentbox;

TEST_CASE("a Scanner judges each job by the policy that comes with it") {
    const Scanner scanner;
    const Job job{.source = "import os\nimport socket"};
    const auto report = scanner.scan(job, {});
    REQUIRE(report.findings.size() == 1);
    CHECK(to_string(report.findings.front().category) == "network");
    CHECK(to_string(report.findings.front().action) == "block");
    CHECK(report.method == "parser");
    CHECK(has(report.to_text(), "line 2"));
    CHECK(has(report.to_json(), R"("line":2)"));

    Policy policy;
    policy.network.allow = {"example.com"};
    policy.packages.approved = {"numpy"};
    CHECK(scanner.scan(job, policy).findings.empty());
    CHECK(scanner.scan({.argv = {"pip", "install", "other"}}, policy).blocks());
    CHECK_FALSE(scanner.scan({.argv = {"pip", "install", "numpy"}}, policy).blocks());
}

TEST_CASE("a copy of a Scanner outlives the original, and serves many threads") {
    auto original = std::make_unique<Scanner>();
    const Scanner copy = *original;
    original.reset();
    std::vector<std::future<ScanReport>> reports;
    reports.reserve(4);
    for (std::size_t blank_lines = 0; blank_lines < 4; ++blank_lines) {
        reports.push_back(std::async(std::launch::async, [&copy, blank_lines] {
            return copy.scan({.source = std::string(blank_lines, '\n') + "import socket"}, {});
        }));
    }
    for (std::size_t index = 0; index < 4; ++index)
        CHECK(reports.at(index).get().findings.at(0).line == index + 1);
}

TEST_CASE("flagged code runs only if its review approves, and the review's exception reaches the caller") {
    const auto review = [](const Job& job, const ScanReport& report) {
        if (job.task == "throw") throw CallbackFailure{};
        return job.task == "approve" && report.findings.at(0).category == Finding::Category::obfuscation;
    };
    Sandbox box{{}, {.review = review}};
    const auto run_for = [&](std::string task) {
        return box.run({.source = "exec(input())", .input = "print('ran')", .task = std::move(task)});
    };
    const auto approved = run_for("approve");
    CHECK(approved.out == "ran\n");
    CHECK(present(approved.scan).approved == true);

    const auto refused = run_for("refuse");
    CHECK(refused.outcome == Outcome::blocked);
    CHECK(refused.out.empty());
    CHECK(present(refused.scan).approved == false);

    CHECK_THROWS_AS(run_for("throw"), CallbackFailure);
    CHECK(box.run({.source = "pass", .task = "throw"}).ok());  // With no finding there is no review.
}
