#include <thread>

#include "fixtures.hpp"

using namespace agentbox;

namespace {

/// Writes to a path twice, hides the errors, and then runs `rest`.
Job writing_job(const std::string& path, const std::string& rest = "true") {
    return shell_job("for _ in 1 2; do echo text 2>/dev/null > " + path + "; done; " + rest);
}

}  // namespace

TEST_CASE("a refused write is told once, to the job's callback and then the Sandbox's") {
    std::vector<std::string> told;
    const auto waiter = std::this_thread::get_id();
    const auto listener = [&](std::string name) {
        return [&told, waiter, name = std::move(name)](const Violation& violation) {
            if (std::this_thread::get_id() == waiter) told.push_back(name + " " + violation.target);
        };
    };
    const ScratchFolder input;
    Sandbox box{{}, {.on_violation = listener("sandbox")}};
    const auto allowed = box.exec(writing_job("/workspace/file"));
    REQUIRE(allowed.files == Files{{"file", "text\n"}});
    CHECK(allowed.violations.empty());

    Job job = writing_job("/data/file");
    job.read = {{input.path(), "/data"}};
    job.on_violation = listener("job");
    const auto result = box.exec(job);
    CHECK(input.read("file") == "no such file");
    CHECK(told == std::vector<std::string>{"job /data/file", "sandbox /data/file"});
    REQUIRE(result.violations.size() == 1);
    const auto& violation = result.violations.front();
    CHECK(to_string(violation.kind) == "write");
    CHECK(to_string(violation.severity) == "high");
    CHECK(violation.count == 2);
    CHECK(has(violation.hint, "read-only"));
}

TEST_CASE("a violation is told while the program runs, and an exception then cancels it") {
    Sandbox box;
    Job job = writing_job("/file", "sleep 500");
    job.on_violation = [](const Violation&) { throw CallbackFailure{}; };
    Call call = box.start(job);
    CHECK_THROWS_AS(call.wait(), CallbackFailure);
    CHECK(call.wait().outcome == Outcome::cancelled);
}

TEST_CASE("a session's callback hears of every step") {
    std::vector<std::string> targets;
    Session session = Sandbox{}.session(
        {.on_violation = [&](const Violation& violation) { targets.push_back(violation.target); }});
    session.exec(writing_job("/first"));
    session.exec(writing_job("/second"));
    CHECK(targets == std::vector<std::string>{"/first", "/second"});
}

TEST_CASE("stop_on ends the program at the violation") {
    Policy policy;
    policy.observe.stop_on = Severity::high;
    Sandbox box{policy};
    REQUIRE(box.exec(writing_job("/tmp/file", "echo after")).out == "after\n");
    const auto result = box.exec(writing_job("/file", "echo after"));
    CHECK(result.outcome == Outcome::stopped);
    CHECK(result.out.empty());
}
