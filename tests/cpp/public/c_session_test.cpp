// The C API's sessions and handlers.

#include <atomic>
#include <cerrno>
#include <future>

#include "c_fixtures.hpp"

namespace {

constexpr const char* policy_with_a_secret = R"({"secrets": {"KEY": {"file": true}}})";

c::Session open_c_session(const c::Sandbox& box, const c::Request& options = nullptr) {
    return c::finish_session(agentbox_session_open(box.get(), options.get()));
}

}  // namespace

TEST_CASE("C: a session's operations begin in order, without a wait between them") {
    const auto box = c::open();
    const auto session = open_c_session(box);
    auto* write = agentbox_session_write_file(session.get(), "d/a", "\0x", 2);
    auto* change = agentbox_session_shell(session.get(), c::source("cd d").get());
    auto* count = agentbox_session_shell(session.get(), c::source("wc -c <a").get());
    CHECK(c::bytes(c::finish(count), "stdout") == "2\n");
    c::finish(change);
    c::finish(write);
    CHECK(c::bytes(c::finish(agentbox_session_read_file(session.get(), "d/a", 2))) == std::string{"\0x", 2});
    CHECK(c::bytes(c::finish(agentbox_session_list_files(session.get(), ".")), "0/type") == "folder");

    c::finish(agentbox_session_remove(session.get(), "d", 1));
    auto* error = agentbox_finish(agentbox_session_read_file(session.get(), "d/a", 2), nullptr);
    CHECK(agentbox_error_number(error) == ENOENT);
    CHECK(c::described(error).starts_with("3: read_file"));

    CHECK(agentbox_session_is_closed(session.get()) == 0);
    agentbox_operation_free(agentbox_session_close(session.get()));
    CHECK(has(c::failure_of(agentbox_session_list_files(session.get(), ".")), "closed"));
    CHECK(agentbox_session_is_closed(session.get()) == 1);
}

TEST_CASE("C: a session can be rolled back, branched and saved") {
    const auto box = c::open();
    const auto session = open_c_session(box);
    c::run(session, "x = 1; open('a', 'w').write('1')");
    const auto mark = c::finish(agentbox_session_checkpoint(session.get()));
    const auto later = c::run(session, "x = 2; open('a', 'w').write('2')");
    CHECK(has(c::failure_of(agentbox_session_rollback(session.get(), later.get())), "not a checkpoint"));
    c::finish(agentbox_session_rollback(session.get(), mark.get()));

    const auto branch = c::finish_session(agentbox_session_branch(session.get()));
    CHECK(c::bytes(c::run(branch, "x, open('a').read()"), "value") == "(1, '1')");
    CHECK(std::string{agentbox_value_json(agentbox_session_variables_lost(branch.get()))} == "[]");

    const ScratchFolder folder;
    c::finish(agentbox_session_save(branch.get(), (folder / "saved.tar").c_str(), 0));
    const auto other = open_c_session(box);
    c::finish(agentbox_session_restore(other.get(), (folder / "saved.tar").c_str()));
    c::finish(agentbox_session_download(other.get(), "a", (folder / "copy").c_str(), nullptr));
    CHECK(folder.read("copy") == "1");
}

TEST_CASE("C: work that waits its turn in a session can be cancelled") {
    const auto box = c::open();
    const auto session = open_c_session(box);
    auto* step = agentbox_session_run(session.get(), c::source("import time; time.sleep(500)").get());
    auto* checkpoint = agentbox_session_checkpoint(session.get());
    auto* write = agentbox_session_write_file(session.get(), "a", "", 0);
    auto* later = agentbox_session_run(session.get(), c::source("open('b', 'w')").get());
    agentbox_cancel(write);
    agentbox_cancel(later);
    CHECK(c::failure_of(write).starts_with("5: "));
    CHECK(c::bytes(c::finish(later), "outcome") == "cancelled");
    agentbox_operation_free(step);
    c::finish(checkpoint);
    CHECK(c::number(c::finish(agentbox_session_list_files(session.get(), ".")), "") == 0);
}

TEST_CASE("C: the opening of a session can be cancelled while it queues") {
    const auto box = c::open(nullptr, c::request(R"({"max_cells": 1})"));
    auto first = open_c_session(box);
    auto* second = agentbox_session_open(box.get(), nullptr);
    CHECK(c::next(second, 50).first == AGENTBOX_NOTHING);
    agentbox_cancel(second);
    CHECK(c::failure_of(second).starts_with("5: "));
    first.reset();
    CHECK(c::number(c::run(box, c::source("")), "ok") == 1);
}

TEST_CASE("C: a secret comes from a handler, which is released when the sandbox is freed") {
    const auto alive = std::make_shared<int>();
    auto options = c::request(nullptr);
    c::set_handler(options, "secrets/KEY", [alive](const agentbox_value* question, agentbox_reply* reply) {
        const std::string agent = agentbox_value_bytes(question, "agent", nullptr);
        agent.empty() ? agentbox_reply_fail(reply, "no agent") : c::send(reply, "the-secret-of-" + agent);
    });
    auto box = c::open(policy_with_a_secret, std::exchange(options, nullptr));
    const auto* json = R"({"argv": ["wc", "-c", "/config/KEY"]})";
    CHECK(c::bytes(c::run(box, c::request(json, {{"agent", "ab"}})), "stdout") == "16 /config/KEY\n");
    CHECK(c::failure_of(agentbox_run(box.get(), c::request(json).get())) == "1: secrets.KEY: no agent");
    box.reset();
    CHECK(alive.use_count() == 1);
}

TEST_CASE("C: handlers that have not replied hold up no other call, cancellation or close") {
    std::mutex mutex;
    std::vector<agentbox_reply*> unanswered;
    Wakeup all_asked;
    constexpr std::size_t many = 40;
    const auto options = c::request(nullptr);
    c::set_handler(options, "secrets/KEY", [&](const agentbox_value* question, agentbox_reply* reply) {
        if (*agentbox_value_bytes(question, "task", nullptr) != '\0') return c::send(reply, "a-quick-secret");
        const std::lock_guard lock{mutex};
        unanswered.push_back(reply);
        if (unanswered.size() == many) all_asked.send();
    });
    auto box = c::open(policy_with_a_secret, options);
    std::vector<agentbox_operation*> calls(many);
    for (auto& call : calls) call = agentbox_run(box.get(), c::source("").get());
    REQUIRE(all_asked.wait());
    CHECK(c::number(c::run(box, c::request(R"({"source": "", "task": "quick"})")), "ok") == 1);

    agentbox_cancel(calls.back());
    CHECK(c::bytes(c::finish(calls.back()), "outcome") == "cancelled");
    calls.pop_back();
    box.reset();
    for (auto* call : calls) CHECK(has(c::failure_of(call), "is closed"));
    for (auto* reply : unanswered) c::send(reply, "too late");
}

TEST_CASE("C: a review lets code run only by replying true") {
    const auto options = c::request(nullptr);
    c::set_handler(options, "review", [](const agentbox_value* question, agentbox_reply* reply) {
        const bool has_finding = agentbox_value_number(question, "scan/findings", 0) > 0;
        c::send(reply, has_finding ? agentbox_value_bytes(question, "task", nullptr) : "no finding");
    });
    const auto box = c::open(R"({"scan": {"mode": "flag"}})", options);
    const auto start = [&](const char* reply) {
        const auto job = c::request(nullptr, {{"source", "import os; os.system('true')"}, {"task", reply}});
        return agentbox_run(box.get(), job.get());
    };
    CHECK(c::bytes(c::finish(start("true")), "outcome") == "exited");
    CHECK(c::bytes(c::finish(start("false")), "outcome") == "blocked");
    CHECK(c::failure_of(start("yes")) == "1: review: expected the reply true or false");
}

TEST_CASE("C: a tool may reply later, and one that never does ends with its step") {
    const auto box = c::open();
    std::array<std::promise<agentbox_reply*>, 2> asked;
    std::atomic<std::size_t> count = 0;
    const auto options = c::request(nullptr);
    c::set_handler(options, "tools/ask", [&](const agentbox_value* /*question*/, agentbox_reply* reply) {
        asked.at(count++).set_value(reply);
    });
    const auto session = open_c_session(box, options);
    const auto job = c::request(R"json({"source": "print('before'); ask() + 1", "on_stdout": true})json");
    auto* step = agentbox_session_run(session.get(), job.get());
    CHECK(c::bytes(c::next(step).second) == "before\n");
    auto reply = asked[0].get_future();
    while (reply.wait_for(std::chrono::seconds{0}) != std::future_status::ready)
        REQUIRE(c::next(step, 5).first == AGENTBOX_NOTHING);
    c::send(reply.get(), "41");
    CHECK(c::bytes(c::finish(step), "value") == "42");

    const auto brief = c::request(R"json({"source": "ask()", "timeout": 1})json");
    CHECK(c::bytes(c::finish(agentbox_session_run(session.get(), brief.get())), "outcome") == "timeout");
    if (count == 2) c::send(asked[1].get_future().get(), "0");
}

TEST_CASE("C: a tool's reply that is not JSON is an error in the cell that says so") {
    const auto box = c::open();
    const auto options = c::request(nullptr);
    c::set_handler(options, "tools/ask",
                   [](const agentbox_value* /*question*/, agentbox_reply* reply) { c::send(reply, "yes"); });
    CHECK(has(c::bytes(c::run(open_c_session(box, options), "ask()"), "error/message"), "reply is not JSON"));
}

TEST_CASE("C: a session's handler hears of its violations") {
    const auto box = c::open();
    std::string targets;
    const auto options = c::request(nullptr);
    c::set_handler(options, "on_violation", [&](const agentbox_value* violation, agentbox_reply* reply) {
        if (reply == nullptr) targets += agentbox_value_bytes(violation, "target", nullptr);
    });
    c::run(open_c_session(box, options), "open('/usr/x', 'w')");
    CHECK(targets == "/usr/x");
}
