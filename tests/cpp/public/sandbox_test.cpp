#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <ranges>

#include <agentbox/agentbox.hpp>

#include "catch.hpp"

using namespace agentbox;
using namespace std::chrono_literals;

static_assert(std::ranges::input_range<Results>);

TEST_CASE("run takes source, and exec an argument list") {
    Sandbox box;
    CHECK(box.run({.source = "print(6 * 7)"}).out == "42\n");
    CHECK(box.exec({.argv = {"sort"}, .input = "b\na\n"}).out == "a\nb\n");
    CHECK(box.exec({.argv = {"cat", "/data/passwd"}, .read = {"/etc/passwd:/data/passwd"}}).ok());
    CHECK_THROWS_AS(box.exec({}), PolicyError);
    CHECK_THROWS_AS(box.run({.argv = {"true"}}), PolicyError);
}

TEST_CASE("a policy that is set by hand is checked") {
    Policy policy;
    policy.limits.timeout = -1s;
    CHECK(has(message_of<PolicyError>([&] { const Sandbox box{policy}; }), "limits.timeout"));
}

TEST_CASE("a malformed table header is an error, also in a build with assertions") {
    for (const auto* text : {"[=]", "[!limits]", "[[,]]", "[ #"})
        CHECK_THROWS_AS(Policy::from_toml(text), PolicyError);
}

TEST_CASE("a policy reads back from its own TOML and JSON") {
    Policy policy{Preset::strict};
    policy.limits.memory.reset();
    policy.limits.disk_io = mebibytes(50);
    policy.limits.cpu_time = 1500ms;
    policy.limits.cpus = 0.25;
    policy.filesystem.read = {"/usr/share:/data", "/usr/include"};
    policy.environment = {{"odd key", "\"\\\n\x7F😀"}};
    policy.languages["perl"] = {.file = "main.pl", .run = {"perl", "{source}"}};
    CHECK(Policy::from_toml(policy.to_toml()) == policy);
    CHECK(Policy::from_json(policy.to_json()) == policy);
    CHECK_FALSE(policy == Policy{Preset::strict});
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

TEST_CASE("input can follow the start") {
    Sandbox box;
    std::string heard;
    Call call = box.start({.argv = {"cat"},
                           .on_stdout = [&](std::string_view text) { heard += text; },
                           .keep_input_open = true});
    REQUIRE(call.write("one"));
    while (heard != "one") REQUIRE_FALSE(call.wait_for(10ms));
    REQUIRE(call.write("two"));
    call.close_input();
    CHECK(call.wait().out == "onetwo");
    CHECK_FALSE(call.write("three"));
    CHECK_THROWS_AS(call.wait(), PolicyError);
}

TEST_CASE("map keeps the order, and goes on after a job's error") {
    Sandbox box;
    std::string printed;
    for (const Result& result :
         box.map({{.source = "import time; time.sleep(0.2); print(1)"}, {.argv = {"echo", "2"}}})) {
        printed += result.out;
    }
    CHECK(printed == "1\n2\n");

    Results results = box.map({{.language = "cobol"}, {.source = "print(3)"}});
    CHECK_THROWS_AS(results.next(), PolicyError);
    CHECK(results.next().value_or(Result{}).out == "3\n");
    CHECK_FALSE(results.next());
}

TEST_CASE("a stop token ends an endless map") {
    Sandbox box;
    std::stop_source stop;
    int cancelled = 0;
    const auto forever = [&]() -> std::optional<Job> {
        return Job{.source = "print(); import time; time.sleep(50)",
                   .on_stdout = [&](std::string_view) { stop.request_stop(); }};
    };
    for (const Result& result : box.map(forever, {.parallel = 2, .stop = stop.get_token()})) {
        REQUIRE(result.outcome == Outcome::cancelled);
        ++cancelled;
    }
    CHECK(cancelled >= 8);
}

TEST_CASE("map grades each input, and keeps the cores busy behind a slow job") {
    Sandbox box;
    int taken = 0;
    const auto next_job = [&]() -> std::optional<Job> {
        const auto number = std::to_string(taken++);
        if (taken == 1) return Job{.argv = {"sleep", "2"}};
        if (taken > 30) return std::nullopt;
        return Job{.argv = {"cat"}, .input = number + " \n", .expected = taken == 2 ? "other" : number};
    };
    Results results = box.map(next_job, {.parallel = 2});
    CHECK_FALSE(results.next().value_or(Result{}).passed.has_value());
    CHECK(taken > 30);
    CHECK(results.next().value_or(Result{}).passed == false);
    for (const Result& result : results) CHECK(result.passed == true);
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
