#include <csignal>
#include <future>
#include <thread>
#include <type_traits>

#include "fixtures.hpp"

using namespace agentbox;
using namespace std::chrono_literals;

static_assert(std::is_nothrow_move_constructible_v<Call> && std::is_nothrow_move_assignable_v<Call>);
static_assert(!std::is_copy_constructible_v<Call>);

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

TEST_CASE("each stream's callback gets its bytes, on the thread that waits") {
    Sandbox box;
    std::string out;
    std::string err;
    std::thread::id heard_on;
    Call call = box.start({.argv = {"sh", "-c", R"(printf 'a\0\377'; printf b >&2)"},
                           .on_stdout =
                               [&](std::string_view bytes) {
                                   out += bytes;
                                   heard_on = std::this_thread::get_id();
                               },
                           .on_stderr = [&](std::string_view bytes) { err += bytes; }});
    const auto waiter = std::async(std::launch::async, [&] {
                            call.wait().check();
                            return std::this_thread::get_id();
                        }).get();
    CHECK(out == std::string{"a\0\xFF", 3});
    CHECK(err == "b");
    CHECK(heard_on == waiter);
}

TEST_CASE("an exception in a callback reaches the waiter, and cancels the call") {
    Sandbox box{{}, {.max_cells = 1}};
    Call call = box.start(endless_job([](std::string_view) { throw CallbackFailure{}; }));
    CHECK_THROWS_AS(call.wait(), CallbackFailure);
    CHECK(runs_another_call(box));
    CHECK(call.wait().outcome == Outcome::cancelled);
}

TEST_CASE("a callback can use the Sandbox that called it") {
    Sandbox box;
    std::string inner;
    const auto run_another = [&](std::string_view) { inner = box.exec({.argv = {"echo", "inner"}}).out; };
    CHECK(box.exec({.argv = {"echo"}, .on_stdout = run_another}).ok());
    CHECK(inner == "inner\n");
}

TEST_CASE("another thread can cancel a call, directly or by its stop token") {
    Sandbox box;
    for (const bool by_token : {false, true}) {
        Wakeup begun;
        Call call = box.start(endless_job([&](std::string_view) { begun.send(); }));
        std::stop_source stop;
        const std::jthread canceller{[&] {
            if (!begun.wait()) return;
            if (by_token) {
                stop.request_stop();
            } else {
                call.cancel();
            }
        }};
        const auto result = call.wait(stop.get_token());
        CHECK(result.outcome == Outcome::cancelled);
        CHECK(result.out == "begun\n");
    }
}

TEST_CASE("cancelling a call that has ended leaves its result as it was") {
    Sandbox box;
    Call call = box.start(shell_job("exit 3"));
    REQUIRE(call.wait_for(Duration::max()));
    call.cancel();
    CHECK(call.wait().exit_code == 3);
}

TEST_CASE("one thread can write more than a pipe holds while another waits") {
    Sandbox box;
    Call call = box.start({.argv = {"wc", "-c"}, .keep_input_open = true});
    CHECK(call.can_write());
    const std::jthread writer{[&] {
        for (int block = 0; block < 64; ++block) call.write(std::string(65536, 'x'));
        call.close_input();
    }};
    CHECK(call.wait().out == "4194304\n");
}

TEST_CASE("cancelling frees a writer whose program does not read") {
    Sandbox box;
    Job job = endless_job();
    job.keep_input_open = true;
    Call call = box.start(job);
    const std::string block(65536, 'x');
    for (int written = 0; call.can_write(); ++written) {
        if (written == 1000) FAIL("the input has no bound");
        call.write(block);
    }
    auto writer = std::async(std::launch::async, [&] {
        for (int written = 0; written < 1000; ++written)
            if (!call.write(block)) return true;
        return false;
    });
    call.cancel();
    CHECK(writer.get());
}

TEST_CASE("a signal reaches the program, and a number that is no signal is refused") {
    Sandbox box;
    std::optional<Call> call;
    call = box.start(endless_job([&](std::string_view) {
        if (call) call->signal(SIGTERM);
    }));
    CHECK_ERROR(PolicyError, call->signal(0), "none with the number 0");
    const auto result = call->wait();
    CHECK(result.outcome == Outcome::signaled);
    CHECK(result.signal == SIGTERM);
}

TEST_CASE("on_progress alone is enough to drive a call from an event loop") {
    Wakeup woken;
    Sandbox box;
    std::string heard;
    Job job = held_job();
    job.on_stdout = [&](std::string_view bytes) { heard += bytes; };
    Call call = box.start(job);
    call.on_progress([&] { woken.send(); });
    call.write("ping");
    while (!call.wait_for(0s)) {
        if (heard == "ping") call.close_input();
        REQUIRE(woken.wait());
    }
    CHECK(call.wait().out == "ping");
}

TEST_CASE("a timeout holds while nobody waits for the call") {
    Sandbox box{{}, {.max_cells = 1}};
    Call call = box.start({.argv = {"sleep", "500"}, .timeout = 50ms});
    CHECK(runs_another_call(box));
    CHECK(call.wait().outcome == Outcome::timeout);
}

TEST_CASE("a call past max_cells waits its turn, and can be cancelled meanwhile") {
    Sandbox box{{}, {.max_cells = 1}};
    Call running = box.start(held_job());
    Call cancelled = box.start({.argv = {"echo", "ran"}});
    Call last = box.start({.argv = {"echo", "ran"}});
    CHECK_FALSE(last.wait_for(100ms));
    cancelled.cancel();
    const auto result = cancelled.wait();
    CHECK(result.outcome == Outcome::cancelled);
    CHECK(result.out.empty());
    running.close_input();
    CHECK(last.wait().out == "ran\n");
}

TEST_CASE("dropping a Call, or assigning to it, cancels it") {
    Sandbox box{{}, {.max_cells = 1}};
    static_cast<void>(box.start(held_job()));
    REQUIRE(runs_another_call(box));

    Call call = box.start(held_job());
    call = box.start({.argv = {"echo", "second"}});
    REQUIRE(call.wait_for(patience));
    CHECK(call.wait().out == "second\n");
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST_CASE("a moved Call takes its program and callbacks along") {
    Sandbox box;
    std::string heard;
    Job job = held_job();
    job.on_stdout = [&](std::string_view bytes) { heard += bytes; };
    Call first = box.start(job);
    Call second = std::move(first);
    CHECK_ERROR(PolicyError, first.wait(), "moved from");
    CHECK_ERROR(PolicyError, first.write("lost"), "moved from");
    first.cancel();

    first = std::move(second);
    Call& same = first;
    first = std::move(same);
    first.write("kept");
    first.close_input();
    CHECK(first.wait().ok());
    CHECK(heard == "kept");
}
// NOLINTEND(bugprone-use-after-move)

TEST_CASE("a Call that outlives its Sandbox is cancelled, or keeps the result that it had") {
    auto box = std::make_unique<Sandbox>();
    Call running = box->start(held_job());
    Call ended = box->start({.argv = {"echo", "done"}});
    REQUIRE(ended.wait_for(patience));
    box.reset();
    CHECK_FALSE(running.write("late"));
    running.signal(SIGTERM);
    CHECK(running.wait().outcome == Outcome::cancelled);
    CHECK(ended.wait().out == "done\n");
}

TEST_CASE("a call says that it has ended before anyone waits for it") {
    agentbox::Sandbox box;
    agentbox::Call call = box.start(held_job());
    Wakeup progress;
    call.on_progress([&] { progress.send(); });
    CHECK_FALSE(call.has_ended());
    call.close_input();
    REQUIRE(progress.wait());
    CHECK(call.has_ended());
}
