#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <type_traits>

#include "fixtures.hpp"

using namespace agentbox;
using namespace std::chrono_literals;

static_assert(std::is_nothrow_move_constructible_v<Sandbox> && std::is_nothrow_move_assignable_v<Sandbox>);
static_assert(!std::is_copy_constructible_v<Sandbox> && !std::is_convertible_v<Policy, Sandbox>);

TEST_CASE("run takes source, and exec an argument list") {
    Sandbox box;
    CHECK(box.run({.source = "print(6 * 7)"}).out == "42\n");
    CHECK(box.exec({.argv = {"sort"}, .input = "b\na\n"}).out == "a\nb\n");
    CHECK(box.exec({.argv = {"cat", "/data/passwd"}, .read = {"/etc/passwd:/data/passwd"}}).ok());
    CHECK_ERROR(PolicyError, box.exec({}), "the list is empty");
    CHECK_ERROR(PolicyError, box.run({.argv = {"true"}}), "use exec");
}

TEST_CASE("a policy that is set by hand is checked") {
    Policy policy;
    policy.limits.timeout = -1s;
    CHECK(has(message_of<PolicyError>([&] { const Sandbox box{policy}; }), "limits.timeout"));
}

TEST_CASE("options that cannot work are refused by name") {
    CHECK_ERROR(PolicyError, Sandbox({}, {.max_cells = 0}), "max_cells");
    CHECK_ERROR(PolicyError, Sandbox({}, {.spare_cells = 3, .max_cells = 2}), "spare_cells");
}

TEST_CASE("a Sandbox keeps its own copy of the policy") {
    Policy policy;
    policy.environment["WHEN"] = "before";
    Sandbox box{policy};
    CHECK(box.policy() == policy);
    policy.environment["WHEN"] = "after";
    CHECK(box.exec(shell_job("echo $WHEN")).out == "before\n");
}

TEST_CASE("Python starts warm with its preloaded modules, and cold for a single call") {
    const Job job{.source = "import sys; print('colorsys' in sys.modules)"};
    const auto warm = Sandbox{{}, {.preload = {"colorsys"}}}.run(job);
    CHECK(warm.enforced.warm);
    CHECK(warm.out == "True\n");
    const auto cold = Sandbox{{}, {.single_call = true}}.run(job);
    CHECK_FALSE(cold.enforced.warm);
    CHECK(cold.out == "False\n");
}

TEST_CASE("on_warning hears of a host with no cgroup, and of no other") {
    std::string warnings;
    Sandbox box{{}, {.on_warning = [&](std::string_view warning) { warnings += warning; }}};
    const auto enforced = box.exec({.argv = {"true"}}).enforced;
    CHECK(has(warnings, "no cgroup") == (enforced.limits == "rlimit"));
    CHECK(enforced.isolation == Isolation::container);
    CHECK(enforced.seccomp);
}

TEST_CASE("a call sees no file of the call before it") {
    Sandbox box;
    const auto job =
        shell_job("cat /tmp/mark mark 2>/dev/null; echo x | tee /tmp/mark > mark; cat /tmp/mark mark");
    CHECK(box.exec(job).out == "x\nx\n");
    CHECK(box.exec(job).out == "x\nx\n");
}

TEST_CASE("a cell reads a host's file only if the job declares it") {
    const ScratchFolder folder;
    folder.write("data/file", "text");
    Sandbox box;
    Job job{.argv = {"cat", folder / "data/file"}, .read = {(folder / "data").string()}};
    REQUIRE(box.exec(job).out == "text");
    job.read.clear();
    const auto refused = box.exec(job);
    CHECK(refused.out.empty());
    CHECK(has(refused.err, "No such file"));
}

TEST_CASE("a secret's callback is asked at each call, and its exception reaches the caller") {
    Policy policy;
    policy.secrets["KEY"] = {.file = true};
    std::vector<std::string> asked;
    const auto mint = [&](const SecretRequest& request) -> std::string {
        if (request.agent == "stranger") throw CallbackFailure{};
        asked.push_back(request.name + " for " + request.agent);
        return "twenty-bytes-of-text";
    };
    Sandbox box{policy, {.secrets = {{"KEY", mint}}}};
    CHECK(box.exec({.argv = {"wc", "-c", "/config/KEY"}, .agent = "a"}).out == "20 /config/KEY\n");
    CHECK_THROWS_AS(box.exec({.argv = {"true"}, .agent = "stranger"}), CallbackFailure);
    CHECK(box.exec({.argv = {"cat", "/config/KEY"}, .agent = "b"}).out == std::string(20, '*'));
    CHECK(asked == std::vector<std::string>{"KEY for a", "KEY for b"});
}

TEST_CASE("output streams while the program runs, and a stop token cancels it") {
    Sandbox box;
    std::stop_source stop;
    const auto result = box.run({.source = "print('begun'); import time; time.sleep(50)",
                                 .on_stdout = [&](std::string_view) { stop.request_stop(); }},
                                stop.get_token());
    CHECK(result.outcome == Outcome::cancelled);
    CHECK(result.out.starts_with("begun"));
    CHECK(box.exec({.argv = {"sleep", "50"}}, stop.get_token()).outcome == Outcome::cancelled);
}

TEST_CASE("each of many threads gets its own result") {
    Sandbox box;
    std::vector<std::future<std::string>> outputs;
    outputs.reserve(32);
    for (int number = 0; number < 32; ++number) {
        outputs.push_back(std::async(std::launch::async, [&box, number] {
            return box.run({.source = "print(input(), end='')", .input = std::to_string(number)}).out;
        }));
    }
    for (int number = 0; number < 32; ++number) CHECK(outputs.at(number).get() == std::to_string(number));
}

TEST_CASE("a Sandbox works on both sides of a fork") {
    Sandbox box;
    const pid_t child = ::fork();
    if (child == 0) {
        const bool worked = box.run({.source = "print(1)"}).out == "1\n";
        box.close();
        ::_exit(worked ? 0 : 1);
    }
    int status = -1;
    REQUIRE(::waitpid(child, &status, 0) == child);
    CHECK(status == 0);
    CHECK(box.run({.source = "print(2)"}).out == "2\n");
}

TEST_CASE("closing cancels what runs, and refuses more") {
    Sandbox box;
    Call call = box.start({.argv = {"sleep", "50"}});
    box.close();
    CHECK(call.wait().outcome == Outcome::cancelled);
    CHECK(has(message_of<PolicyError>([&] { box.run({}); }), "closed"));
}

TEST_CASE("closing on one thread ends a call that waits on another") {
    Sandbox box;
    Wakeup begun;
    auto waiting = std::async(std::launch::async,
                              [&] { return box.exec(endless_job([&](std::string_view) { begun.send(); })); });
    REQUIRE(begun.wait());
    box.close();
    CHECK(waiting.get().outcome == Outcome::cancelled);
    CHECK_NOTHROW(box.close());
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST_CASE("a moved Sandbox takes its calls along, and the old one says that it was moved") {
    Sandbox first;
    Call call = first.start(held_job());
    Sandbox second = std::move(first);
    CHECK_ERROR(PolicyError, first.exec({.argv = {"true"}}), "moved from");
    CHECK_ERROR(PolicyError, first.map(std::vector<Job>{}), "moved from");
    CHECK_ERROR(PolicyError, first.session(), "moved from");
    CHECK_ERROR(PolicyError, first.policy(), "moved from");
    first.close();
    call.close_input();
    CHECK(call.wait().ok());

    first = std::move(second);
    CHECK(first.exec({.argv = {"true"}}).ok());
}
// NOLINTEND(bugprone-use-after-move)

TEST_CASE("assigning to a Sandbox cancels the calls of the one that it replaces") {
    Sandbox box;
    Call call = box.start(held_job());
    box = Sandbox{};
    CHECK(call.wait().outcome == Outcome::cancelled);
    CHECK(box.exec({.argv = {"true"}}).ok());
}
