#include <poll.h>

#include <thread>

#include "fixtures.hpp"

using namespace agentbox;
using namespace std::chrono_literals;

namespace {

bool is_readable(const Poller& poller, std::chrono::milliseconds time) {
    pollfd readable{poller.descriptor(), POLLIN, 0};
    return ::poll(&readable, 1, static_cast<int>(time.count())) == 1;
}

template <class Waited>
auto through_a_poller(Waited waited) {
    Poller poller;
    poller.watch(waited, 7);
    do {
        REQUIRE(is_readable(poller, patience));
        CHECK(poller.take() == std::vector<std::uint64_t>{7});
    } while (!waited.wait_for(0s));
    return waited.wait();
}

}  // namespace

TEST_CASE("one descriptor tells of each of a session's operations") {
    const ScratchFolder folder;
    Sandbox box;
    Session session = through_a_poller(box.start_session({.overlay = folder.path()}));
    through_a_poller(session.start_write_file("file", "old"));
    const Checkpoint mark = through_a_poller(session.start_checkpoint());
    CHECK(through_a_poller(session.start_shell({.source = "kept=1; echo new > file"})).ok());
    Session branch = through_a_poller(session.start_branch());
    through_a_poller(session.start_rollback(mark));
    CHECK(through_a_poller(session.start_read_file("file")) == "old");
    CHECK(branch.shell("echo $kept; cat file").out == "1\nnew\n");
    CHECK(branch.variables_lost().empty());
    CHECK(through_a_poller(session.start_changes()).files.size() == 1);
    through_a_poller(session.start_remove("file"));
    CHECK(through_a_poller(session.start_list_files()).empty());
    CHECK_ERROR(FileError, through_a_poller(session.start_read_file("file")), "No such file");
    CHECK(through_a_poller(session.start_close()).ok());
    CHECK(session.is_closed());
}

TEST_CASE("operations return while the session is busy, and take effect in order") {
    Session session = Sandbox{}.session();
    Call busy = session.start({.source = "import sys; sys.stdin.read(); x = 1", .keep_input_open = true});
    // The first of these waits for that step, which waits for this thread.
    auto mark = session.start_checkpoint();
    auto written = session.start_write_file("file", "text");
    PendingSession branch = session.start_branch();
    Call later = session.start(shell_job("cat file; rm file"));
    Poller poller;
    poller.watch(written, 1);
    CHECK_FALSE(is_readable(poller, 100ms));
    CHECK_FALSE(branch.wait_for(0s));

    busy.close_input();
    CHECK(later.wait().out == "text");
    CHECK(branch.wait().run({.source = "x, open('file').read()"}).value == "(1, 'text')");
    written.wait();
    CHECK_ERROR(PolicyError, written.wait(), "taken already");
    session.rollback(mark.wait());
}

TEST_CASE("start_session returns before it has read the host's files, and wait throws what was wrong") {
    Sandbox box;
    PendingSession pending = box.start_session({.overlay = "/no/such/folder"});
    CHECK_ERROR(PolicyError, through_a_poller(std::move(pending)), "/no/such/folder");
}

TEST_CASE("an operation's violations reach the callback on the thread that waits") {
    std::vector<std::thread::id> threads;
    Session session =
        Sandbox{}.session({.on_violation = [&](auto&) { threads.push_back(std::this_thread::get_id()); }});
    CHECK_ERROR(FileError, session.start_write_file("/usr/marker", "").wait(), "Read-only");
    REQUIRE_FALSE(threads.empty());
    CHECK(threads.front() == std::this_thread::get_id());
}

TEST_CASE("try_write takes only what there is room for, and progress tells when there is more") {
    Session session = Sandbox{}.session();
    Call call = session.start(
        {.argv = {"sh", "-c", "until [ -e go ]; do sleep 0.01; done; wc -c"}, .keep_input_open = true});
    Poller poller;
    poller.watch(call, 1);
    const std::string input(mebibytes(16).bytes, 'x');
    std::string_view rest = input;
    rest.remove_prefix(call.try_write(rest));
    CHECK_FALSE(rest.empty());
    session.write_file("go", "");
    while (!rest.empty()) {
        REQUIRE(is_readable(poller, patience));
        poller.take();
        rest.remove_prefix(call.try_write(rest));
    }
    call.close_input();
    CHECK(call.wait().out == "16777216\n");
}
