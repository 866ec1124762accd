// The C API's requests, values and calls.

#include <poll.h>

#include <csignal>
#include <numeric>
#include <span>
#include <thread>

#include "c_fixtures.hpp"

using namespace std::string_literals;

TEST_CASE("C: streams and files cross as plain bytes, and other fields by their paths") {
    const auto box = c::open(R"({"limits": {"memory": "256MiB"}})");
    const auto odd = "\0\xff\"\n"s;
    const auto result =
        c::run(box, c::request(R"({"argv": ["sh", "-c"], "timeout": "30s"})",
                               {{"argv/2", R"(cat; mkdir o; cp a/b o/c; echo "$V" >&2; : >/usr/x)"},
                                {"input", odd},
                                {"files/a/b", odd + odd},
                                {"env/V", "\"\\"}}));
    CHECK(c::bytes(result, "stdout") == odd);
    CHECK(c::bytes(result, "stderr").starts_with("\"\\\n"));
    CHECK(c::bytes(result, "files/o/c") == odd + odd);
    CHECK(c::number(result, "files/o/c") == 8);
    CHECK(agentbox_value_size(result.get()) == std::string_view{agentbox_value_json(result.get())}.size() +
                                                   12 + c::bytes(result, "stderr").size());
    CHECK(c::bytes(result, "outcome") == "exited");
    CHECK(c::number(result, "ok") == 0);
    CHECK(c::number(result, "enforced/seccomp") == 1);
    CHECK(c::number(result, "violations") == 1);
    CHECK(c::bytes(result, "violations/0/target") == "/usr/x");
    for (const char* missing : {"files/none", "violations/1/target", "violations/x", "outcome/0", "signal"}) {
        CHECK(c::bytes(result, missing) == "none");
        CHECK(c::number(result, missing) == -1);
    }
    CHECK(has(agentbox_value_json(result.get()), R"("stdout":4)"));
    CHECK(c::described(agentbox_result_check(result.get())).starts_with("4: the program exited with 2"));

    agentbox_value* text = nullptr;
    c::check(agentbox_result_for_model(result.get(), 2000, &text));
    CHECK(has(c::bytes(c::Value{text}), "/usr/x"));
    const ScratchFolder folder;
    c::finish(agentbox_result_save_files(result.get(), folder.path().c_str(), 0));
    CHECK(folder.read("o/c") == odd + odd);
}

TEST_CASE("C: text with any character in it stays text in a value's JSON") {
    const auto box = c::open();
    const auto session = c::finish_session(agentbox_session_open(box.get(), nullptr));
    std::string letters(128, '\0');
    std::iota(letters.begin(), letters.end(), 0);
    const auto result = c::run(session, R"(
open('"\\\n', 'w').write('x')
open(b'\xfe', 'w'), open(b'\xff', 'w')
raise Exception(bytes(range(128)).decode() + 'é'))");
    CHECK(c::bytes(result, "error/message") == letters + "é");
    CHECK(c::number(result, "files/\"\\\n") == 1);
    CHECK(has(c::bytes(result, "files_omitted/\ufffd"), "not UTF-8"));
}

TEST_CASE("C: a mistake in a request is an error that names it") {
    const auto box = c::open();
    const auto refusal = [&](const char* json, const std::map<std::string, std::string>& bytes = {}) {
        return c::failure_of(agentbox_run(box.get(), c::request(json, bytes).get()));
    };
    CHECK(refusal(R"({"timout": 1})") == R"(1: unknown field "timout"; did you mean "timeout"?)");
    CHECK(refusal("{}", {{"file/a", ""}}) == R"(1: unknown field "file"; did you mean "files"?)");
    CHECK(refusal("{").starts_with("1: the request is not JSON"));
    for (const char* json : {"{}", R"({"source": null, "argv": []})"})
        CHECK(refusal(json) == R"(1: a job needs "source" or "argv")");
    CHECK(refusal(R"({"argv": ["echo", 1]})") == "1: argv: item 1: expected text");
    CHECK(refusal("[]") == "1: a request in JSON is an object");
    CHECK(has(refusal(std::string(100'000, '[').c_str()), "nested deeper"));
    CHECK(refusal(R"({"argv": "ls"})") == "1: argv: expected a list");
    CHECK(refusal(R"({"env": {"A": 1}})") == R"(1: env: "A": expected text)");
    CHECK(refusal(R"({"timeout": -1})").starts_with("1: timeout: "));
    CHECK(has(refusal(R"({"terminal": {"rows": 65536}})"), "rows: expected a whole number, from 0 to 65535"));
    CHECK(has(refusal(R"({"compare": "token"})"), R"(did you mean "tokens"?)"));
    CHECK(refusal("{}", {{"argv/1", "a"}}) == "1: argv: expected item 0 next");
    CHECK(has(refusal("{}", {{"files", "a"}}), "the name of an entry"));
    CHECK(has(refusal("{}", {{"overlay", "/tmp\0/x"s}}), "no zero byte"));
    CHECK(has(c::failure_of(agentbox_open(R"({"limits": {"memroy": 1}})", nullptr)),
              R"(did you mean "memory"?)"));
    CHECK(c::failure_of(agentbox_open(nullptr, c::request(R"({"on_violation": true})").get())) ==
          "1: on_violation: expected a handler");
    CHECK(c::bytes(c::run(box, c::request(R"json({"source": "print(1)", "timeout": null})json")), "stdout") ==
          "1\n");
}

TEST_CASE("C: NULL and a handle of the wrong kind are errors") {
    const auto box = c::open();
    CHECK(c::failure_of(agentbox_run(nullptr, nullptr)) == "1: sandbox is NULL");
    CHECK(c::failure_of(agentbox_session_changes(nullptr)) == "1: session is NULL");
    CHECK(c::failure_of(nullptr).starts_with("2: "));
    const auto job = c::request(nullptr);
    agentbox_request_set(job.get(), "source", nullptr, 1);
    CHECK(c::failure_of(agentbox_run(box.get(), job.get())) == "1: data is NULL");
    // A policy that could not be read must not turn into the default one.
    CHECK(c::failure_of(agentbox_open(agentbox_value_json(nullptr), nullptr)).starts_with("1: "));

    agentbox_session* session = nullptr;
    CHECK(c::described(agentbox_finish_session(agentbox_run(box.get(), c::source("").get()), &session)) ==
          "1: this operation gives no session");
    CHECK(
        has(c::failure_of(agentbox_changes_apply(c::run(box, c::source("")).get(), nullptr)), "no changes"));
    CHECK(has(c::failure_of(agentbox_session_open(box.get(), nullptr)), "needs agentbox_finish_sandbox or"));
    auto* load = agentbox_policy_load("/no/such/policy.toml");
    CHECK(has(c::described(agentbox_close_input(load)), "not a call"));
    CHECK(has(c::failure_of(load), "/no"));
}

TEST_CASE("C: a policy can come from TOML") {
    agentbox_value* parsed = nullptr;
    c::check(agentbox_policy_from_toml("[limits]\ntimeout = '100ms'", &parsed));
    const c::Value policy{parsed};
    CHECK(c::number(policy, "limits/timeout") == 0.1);
    const auto box = c::open(agentbox_value_json(policy.get()));
    CHECK(c::bytes(c::run(box, c::source("while True: pass")), "outcome") == "timeout");
}

TEST_CASE("C: output and violations are events, and another thread can cancel") {
    const auto box = c::open();
    const auto job = c::request(R"({"on_stdout": true, "on_violation": true, "keep_input_open": true,
        "argv": ["sh", "-c", "echo begun; read x; touch /usr/x; exec sleep 500"]})");
    auto* call = agentbox_run(box.get(), job.get());
    const auto [kind, output] = c::next(call);
    CHECK(kind == AGENTBOX_STDOUT);
    CHECK(c::bytes(output) == "begun\n");
    CHECK(c::next(call, 10).first == AGENTBOX_NOTHING);
    c::check(agentbox_close_input(call));
    CHECK(c::bytes(c::next(call).second, "target") == "/usr/x");
    std::jthread canceller{[call] { agentbox_cancel(call); }};
    CHECK(c::next(call, -1).first == AGENTBOX_DONE);
    canceller.join();
    CHECK(c::bytes(c::finish(call), "outcome") == "cancelled");
}

TEST_CASE("C: input has a window, whether a call starts at once or on a worker") {
    const auto box = c::open();
    const std::string input(5 << 20, 'x');
    for (const char* read : {"[]", R"(["/etc/os-release:/in"])"}) {
        const auto json = R"({"argv": ["wc", "-c"], "keep_input_open": true, "read": )"s + read + "}";
        auto* call = agentbox_run(box.get(), c::request(json.c_str()).get());
        for (std::string_view rest = input; !rest.empty();) {
            std::size_t written = 0;
            c::check(agentbox_write(call, rest.data(), rest.size(), &written));
            rest.remove_prefix(written);
            if (!rest.empty()) REQUIRE(c::next(call).first == AGENTBOX_WRITABLE);
        }
        c::check(agentbox_close_input(call));
        CHECK(c::bytes(c::finish(call), "stdout") == std::to_string(input.size()) + "\n");
    }
}

TEST_CASE("C: a signal may be sent before the call has started") {
    const auto box = c::open();
    auto* call = agentbox_run(
        box.get(), c::request(R"({"argv": ["sleep", "500"], "read": ["/etc/os-release:/in"]})").get());
    CHECK(has(c::described(agentbox_signal(call, 0)), "none with the number 0"));
    c::check(agentbox_signal(call, SIGKILL));
    CHECK(c::number(c::finish(call), "signal") == SIGKILL);
}

TEST_CASE("C: one descriptor serves many operations") {
    const auto box = c::open();
    agentbox_poller* made = nullptr;
    c::check(agentbox_poller_new(&made));
    const std::unique_ptr<agentbox_poller, c::Freeing<agentbox_poller_free>> poller{made};
    std::map<std::uint64_t, agentbox_operation*> calls;
    for (std::uint64_t token = 0; token < 30; ++token) {
        // One in three has ended, with an error, before it is watched.
        const char* json = std::array{"{}", R"({"read": ["/etc/os-release:/in"]})", "{"}.at(token % 3);
        calls[token] = agentbox_run(
            box.get(), c::request(json, {{"source", "print(" + std::to_string(token) + ")"}}).get());
        c::check(agentbox_poller_watch(made, calls[token], token));
    }
    while (!calls.empty()) {
        pollfd watched{agentbox_poller_descriptor(made), POLLIN, 0};
        REQUIRE(::poll(&watched, 1, c::patience_ms) == 1);
        const std::uint64_t* tokens = nullptr;
        std::size_t count = 0;
        c::check(agentbox_poller_take(made, &tokens, &count));
        for (const auto token : std::span{tokens, count}) {
            if (!calls.contains(token) || c::next(calls[token], 0).first != AGENTBOX_DONE) continue;
            auto* call = calls.extract(token).mapped();
            if (token % 3 == 2) {
                CHECK(has(c::failure_of(call), "not JSON"));
            } else {
                CHECK(c::bytes(c::finish(call), "stdout") == std::to_string(token) + "\n");
            }
        }
    }
}

TEST_CASE("C: freeing an operation frees its cell, and closing a sandbox ends its calls") {
    auto box = c::open(nullptr, c::request(R"({"max_cells": 1})"));
    const auto endless = c::request(R"({"on_stdout": true, "argv": ["sh", "-c", "echo; exec sleep 500"]})");
    for (const bool is_freed : {true, false}) {
        auto* call = agentbox_run(box.get(), endless.get());
        REQUIRE(c::next(call).first == AGENTBOX_STDOUT);
        if (is_freed) {
            agentbox_operation_free(call);
            continue;
        }
        c::finish(agentbox_close(box.get()));
        CHECK(has(c::failure_of(agentbox_run(box.get(), endless.get())), "is closed"));
        box.reset();
        CHECK(c::bytes(c::finish(call), "outcome") == "cancelled");
    }
}

TEST_CASE("C: a map limits how many run at once, and compiles once") {
    const auto box = c::open();
    agentbox_map* map = nullptr;
    c::check(agentbox_map_new(box.get(), 1, &map));
    CHECK(agentbox_map_parallel(map) == 1);
    auto* first = agentbox_map_run(map, c::request(R"({"argv": ["cat"], "keep_input_open": true})").get());
    auto* second = agentbox_map_run(map, c::source("").get());
    agentbox_map_free(map);
    CHECK(c::next(second, 200).first == AGENTBOX_NOTHING);
    c::check(agentbox_close_input(first));
    CHECK(c::number(c::finish(first), "ok") + c::number(c::finish(second), "ok") == 2);

    const auto compiling = c::open(R"({"languages": {"random": {"file": "a", "run": ["cat", "{build}/out"],
        "compile": ["sh", "-c", "head -c 16 /dev/urandom >{build}/out"]}}})");
    c::check(agentbox_map_new(compiling.get(), 0, &map));
    const auto job = c::request(R"({"language": "random", "source": "a"})");
    const auto built = c::bytes(c::finish(agentbox_map_run(map, job.get())), "stdout");
    CHECK(c::bytes(c::finish(agentbox_map_run(map, job.get())), "stdout") == built);
    CHECK(c::bytes(c::run(compiling, job), "stdout") != built);
    agentbox_map_free(map);
}

TEST_CASE("C: an overlay's changes can be read, shown and applied") {
    const ScratchFolder folder;
    folder.write("a", "old\n");
    const auto box = c::open();
    const auto result = c::run(
        box, c::request(R"({"argv": ["sh", "-c", "echo new >a; echo >b"]})", {{"overlay", folder.path()}}));
    CHECK(c::bytes(result, "changes/files/0/kind") == "modified");
    CHECK(c::bytes(result, "changes/files/0/after/data") == "new\n");
    CHECK(has(c::bytes(c::finish(agentbox_changes_diff(result.get(), nullptr))), "-old\n+new\n"));
    CHECK(folder.read("a") == "old\n");
    const auto skipped =
        c::finish(agentbox_changes_apply(result.get(), c::request(R"({"leave": ["b"]})").get()));
    CHECK(c::bytes(skipped, "b") == agentbox::left_on_request);
    CHECK(folder.read("a") == "new\n");
}

TEST_CASE("C: a grading gives verdicts, and can be cancelled") {
    const auto box = c::open();
    const auto grade = [&](const char* json, const std::string& answer) {
        return agentbox_grade(box.get(), c::request(json, {{"answer", answer}}).get());
    };
    const auto half =
        c::finish(grade(R"({"tests": {"inputs": ["1", "2"], "outputs": ["1", "4"]}})", "print(input())"));
    CHECK(c::number(half, "score") == 0.5);
    CHECK(c::bytes(half, "cases/1/verdict") == "wrong_answer");
    CHECK(has(c::failure_of(grade("{}", "")), R"(needs "answer" and "tests")"));
    auto* endless =
        grade(R"json({"tests": "assert f()", "timeout": 60})json", "def f():\n  while True: pass");
    agentbox_cancel(endless);
    CHECK(c::failure_of(endless) == "5: the operation was cancelled");
}
