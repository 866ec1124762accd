#include <type_traits>

#include "fixtures.hpp"

using namespace agentbox;
using namespace std::chrono_literals;

static_assert(std::is_nothrow_move_constructible_v<PendingSession>);
static_assert(!std::is_copy_constructible_v<PendingSession>);

TEST_CASE("a pending session waits its turn, and on_progress tells when that has come") {
    Wakeup woken;
    Sandbox box{{}, {.max_cells = 1}};
    Session first = box.session();
    PendingSession pending = box.start_session();
    pending.on_progress([&] { woken.send(); });
    CHECK_FALSE(pending.wait_for(100ms));
    first.close();
    do {
        REQUIRE(woken.wait());
    } while (!pending.wait_for(0s));
    CHECK(pending.wait().exec({.argv = {"true"}}).ok());
    CHECK_ERROR(PolicyError, pending.wait(), "handed over");
}

TEST_CASE("a pending session that is cancelled or dropped gives up its turn") {
    Sandbox box{{}, {.max_cells = 1}};
    Session first = box.session();
    PendingSession cancelled = box.start_session();
    static_cast<void>(box.start_session());
    cancelled.cancel();
    CHECK_ERROR(PolicyError, cancelled.wait(), "cancelled before it opened");
    first.close();
    CHECK(runs_another_call(box));
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST_CASE("a PendingSession can be moved, and outlives its Sandbox object") {
    PendingSession first = Sandbox{}.start_session({.env = {{"NAME", "value"}}});
    PendingSession second = std::move(first);
    CHECK_ERROR(PolicyError, first.wait_for(0s), "moved from");
    first.cancel();
    CHECK(second.wait().exec(shell_job("echo $NAME")).out == "value\n");
}
// NOLINTEND(bugprone-use-after-move)

TEST_CASE("a pending branch has the files as they were when it was started, and outlives its origin") {
    auto origin = std::make_unique<Session>(Sandbox{}.session());
    origin->write_file("file", "old");
    PendingSession pending = origin->start_branch();
    origin->write_file("file", "new");
    origin.reset();
    CHECK(pending.wait().read_file("file") == "old");
}
