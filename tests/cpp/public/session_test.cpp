#include <algorithm>
#include <cerrno>
#include <future>
#include <thread>
#include <type_traits>

#include "fixtures.hpp"

using namespace agentbox;

static_assert(std::is_nothrow_move_constructible_v<Session> && std::is_nothrow_move_assignable_v<Session>);
static_assert(!std::is_copy_constructible_v<Session>);

namespace {

/// The error number of the FileError that `action` throws, or 0.
int file_error_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const FileError& error) {
        return error.error_number();
    }
    return 0;
}

}  // namespace

TEST_CASE("a session keeps variables and files, and outlives its Sandbox object") {
    Session session =
        Sandbox{}.session({.tools = {{"echo", [](std::string_view json) { return std::string{json}; }}}});
    session.write_file("d/f", "7");
    session.run({.source = "x = 6"}).check();
    CHECK(session.run({.source = "x * int(open('d/f').read())"}).value == "42");
    CHECK(session.run({.source = "echo(1)['args']"}).value == "[1]");
    CHECK(
        has(message_of<FileError>([&] { static_cast<void>(session.read_file("missing")); }), "No such file"));

    std::string heard;
    const auto cat =
        session.spawn({.argv = {"cat"}, .on_stdout = [&](std::string_view bytes) { heard += bytes; }});
    cat->write("hello");
    cat->close_input();
    CHECK(cat->wait().ok());
    CHECK(heard == "hello");

    CHECK(session.close().ok());
    CHECK(has(message_of<PolicyError>([&] { session.run({}); }), "closed"));
}

TEST_CASE("a step reports its error and displays, and the loss of the interpreter") {
    Session session = Sandbox{}.session({.env = {{"NAME", "value"}}});
    CHECK(session.run({.source = "import os; os.environ['NAME']"}).value == "'value'");

    const auto error = present(session.run({.source = "raise KeyError(7)"}).error);
    CHECK(error.name == "KeyError");
    CHECK(error.message == "7");

    const auto shown = session.run({.source = "class A:\n def _repr_html_(self): return '<b>'\nA()"});
    CHECK(shown.displays.at(0).at("text/html") == "<b>");
    CHECK_FALSE(shown.state_lost);
    CHECK(session.run({.source = "os._exit(0)"}).state_lost);
    CHECK(present(session.run({.source = "os"}).error).name == "NameError");
}

TEST_CASE("a session's files are written, listed and removed") {
    Session session = Sandbox{}.session();
    const std::string bytes{"\0\xFF\n", 3};
    session.write_file("d/file", bytes);
    session.exec(shell_job("cd d; chmod 640 file; touch -d @86400 file; mkdir inner; ln -s file link"))
        .check();
    CHECK(session.read_file("/workspace/d/link") == bytes);

    std::map<std::string, FileInfo> listed;
    for (const auto& file : session.list_files("d")) listed[file.name] = file;
    REQUIRE(listed.size() == 3);
    CHECK(listed["inner"].type == FileInfo::Type::folder);
    CHECK(listed["link"].type == FileInfo::Type::link);
    CHECK(listed["file"].type == FileInfo::Type::file);
    CHECK(listed["file"].size == 3);
    CHECK(listed["file"].mode == 0640);
    CHECK((listed["file"].modified.time_since_epoch() == std::chrono::days{1}));

    session.remove("d", Recursive::yes);
    CHECK(session.list_files().empty());
}

TEST_CASE("a FileError has the error's number") {
    Session session = Sandbox{}.session();
    session.write_file("d/file", "four");
    CHECK(file_error_of([&] { static_cast<void>(session.read_file("missing")); }) == ENOENT);
    CHECK(file_error_of([&] { static_cast<void>(session.read_file("d/file", {3})); }) == EFBIG);
    CHECK(file_error_of([&] { static_cast<void>(session.list_files("d/file")); }) == ENOTDIR);
    CHECK(file_error_of([&] { session.write_file("d", ""); }) == EISDIR);
    CHECK(file_error_of([&] { session.remove("d"); }) == ENOTEMPTY);
    CHECK(session.read_file("d/file", {4}) == "four");
}

TEST_CASE("a tool's runtime_error goes to the code, and any other exception to the host") {
    std::thread::id called_on;
    const auto refuse = [&](std::string_view) -> std::string {
        called_on = std::this_thread::get_id();
        throw std::runtime_error{"not today"};
    };
    const auto fail = [](std::string_view) -> std::string { throw std::logic_error{"the host's bug"}; };
    Session session = Sandbox{}.session({.tools = {{"refuse", refuse}, {"fail", fail}}});

    const auto error = present(session.run({.source = "refuse()"}).error);
    CHECK(error.name == "ToolError");
    CHECK(error.message == "refuse: not today");
    CHECK(called_on == std::this_thread::get_id());
    CHECK_ERROR(std::logic_error, session.run({.source = "fail()"}), "the host's bug");
    CHECK(session.run({.source = "6 * 7"}).value == "42");
}

TEST_CASE("a stop token or a callback's exception ends a step, and the session goes on") {
    Session session = Sandbox{}.session();
    std::stop_source stop;
    const auto result = session.run({.source = "import time; x = 7; print(flush=True); time.sleep(500)",
                                     .on_stdout = [&](std::string_view) { stop.request_stop(); }},
                                    stop.get_token());
    CHECK(result.outcome == Outcome::cancelled);
    CHECK(session.exec(endless_job(), stop.get_token()).outcome == Outcome::cancelled);
    CHECK_THROWS_AS(session.exec(endless_job([](std::string_view) { throw CallbackFailure{}; })),
                    CallbackFailure);
    CHECK(session.run({.source = "x"}).value == "7");
}

TEST_CASE("many threads can use one session, and its Python runs a step at a time") {
    Session session = Sandbox{}.session();
    session.run({.source = "count = 0"}).check();
    std::vector<std::future<std::string>> threads;
    threads.reserve(8);
    for (int number = 0; number < 8; ++number) {
        threads.push_back(std::async(std::launch::async, [&session, name = std::to_string(number)] {
            session.write_file(name, name);
            session.run({.source = "count += 1"}).check();
            return session.exec({.argv = {"cat", name}}).out;
        }));
    }
    for (int number = 0; number < 8; ++number) CHECK(threads.at(number).get() == std::to_string(number));
    CHECK(session.run({.source = "count"}).value == "8");
}

TEST_CASE("a spawned command goes on when its handle is dropped") {
    Session session = Sandbox{}.session();
    session.exec({.argv = {"mkfifo", "request", "reply"}}).check();
    session.spawn(shell_job("read word < request; echo $word back > reply"));
    CHECK(session.exec(shell_job("echo there > request; cat reply")).out == "there back\n");
}

TEST_CASE("a terminal has the job's size until it is resized") {
    Session session = Sandbox{}.session();
    std::string heard;
    const auto call = session.spawn({.argv = {"sh", "-c", "stty size; read line; stty size"},
                                     .timeout = patience,
                                     .on_stdout = [&](std::string_view bytes) { heard += bytes; },
                                     .terminal = Terminal{.rows = 10, .columns = 20}});
    while (!has(heard, "10 20"))
        if (call->wait_for(std::chrono::milliseconds{5})) FAIL("it ended with " << heard);
    call->resize({.rows = 30, .columns = 40});
    call->write("\n");
    CHECK(has(call->wait().out, "30 40"));
}

TEST_CASE("a branch has its own copy of the files, and outlives its origin") {
    Session origin = Sandbox{}.session({.env = {{"NAME", "value"}}});
    origin.write_file("file", "old");
    Session branch = origin.branch();
    origin.write_file("file", "new");
    origin.close();
    CHECK(branch.exec(shell_job("cat file; echo $NAME")).out == "oldvalue\n");
}

TEST_CASE("a saved workspace is restored whole or not at all") {
    const ScratchFolder folder;
    Sandbox box;
    Session first = box.session();
    first.write_file("d/file", std::string(5000, 'x'));
    first.save(folder / "whole.tar");
    folder.write("cut.tar", folder.read("whole.tar").substr(0, 4096));

    Session second = box.session();
    CHECK_ERROR(PolicyError, second.restore(folder / "cut.tar"), "cut short");
    CHECK(second.list_files().empty());
    second.restore(folder / "whole.tar");
    CHECK(second.read_file("d/file") == std::string(5000, 'x'));
}

TEST_CASE("a workspace with masked text is saved only on request") {
    const ScratchFolder folder;
    Policy policy;
    policy.data_loss = {.patterns = {"ACCOUNT-[0-9]{4}"}, .redact = true};
    Session session = Sandbox{policy}.session();
    session.exec(shell_job("echo ACCOUNT-$((1000 + 234)) > file")).check();
    CHECK_ERROR(PolicyError, session.save(folder / "saved.tar"), "mask");
    CHECK(folder.read("saved.tar") == "no such file");
    session.save(folder / "saved.tar", AllowMasked::yes);
    CHECK(has(folder.read("saved.tar"), "************\n"));
}

TEST_CASE("a session refuses what it cannot do, by name") {
    Session session = Sandbox{}.session();
    CHECK_ERROR(PolicyError, session.run({.argv = {"true"}}), "use exec");
    CHECK_ERROR(PolicyError, session.exec({}), "argv");
    CHECK_ERROR(PolicyError, session.exec({.argv = {"true"}, .read = {"/usr/share"}}), "read");
    CHECK_ERROR(PolicyError, session.changes(), "overlay");
    CHECK_ERROR(PolicyError, session.forward(0), "port");
    CHECK_ERROR(PolicyError, session.tighten({"not a host"}), "not a host");
}

TEST_CASE("dropping a Session frees its cell, and cancels the steps that outlive it") {
    Sandbox box{{}, {.max_cells = 1}};
    auto session = std::make_unique<Session>(box.session());
    Call step = session->start(held_job());
    const auto background = session->spawn(held_job());
    session.reset();
    CHECK(step.wait().outcome == Outcome::cancelled);
    CHECK(background->wait().outcome == Outcome::cancelled);
    CHECK(runs_another_call(box));
}

TEST_CASE("closing a Sandbox ends its sessions") {
    Sandbox box;
    Session session = box.session();
    Call step = session.start(held_job());
    box.close();
    CHECK(step.wait().outcome == Outcome::cancelled);
    CHECK(session.is_closed());
    CHECK_ERROR(PolicyError, session.exec({.argv = {"true"}}), "this session is closed");
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST_CASE("a moved Session takes its cell along, and closes the one that it replaces") {
    Sandbox box;
    Session first = box.session();
    first.write_file("file", "first");
    Session second = box.session();
    Call replaced = second.start(held_job());

    second = std::move(first);
    CHECK(replaced.wait().outcome == Outcome::cancelled);
    CHECK(second.read_file("file") == "first");
    CHECK_FALSE(second.is_closed());
    CHECK(first.is_closed());
    CHECK_ERROR(PolicyError, first.read_file("file"), "moved from");
}
// NOLINTEND(bugprone-use-after-move)
