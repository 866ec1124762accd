#include <cerrno>
#include <csignal>

#include "fixtures.hpp"

using namespace agentbox;

TEST_CASE("each outcome has its name, exit status and summary") {
    struct Row {
        Result result;
        std::string_view name;
        int status;
        std::string_view summary;
    };
    const std::vector<Row> rows{
        {{.exit_code = 0}, "exited", 0, "exited with 0"},
        {{.exit_code = 3}, "exited", 3, "exited with 3"},
        {{.outcome = Outcome::signaled, .signal = SIGTERM}, "signaled", 143, "SIGTERM"},
        {{.outcome = Outcome::timeout}, "timeout", 124, "limits.timeout"},
        {{.outcome = Outcome::cpu_limit}, "cpu_limit", 124, "limits.cpu_time"},
        {{.outcome = Outcome::out_of_memory}, "out_of_memory", 137, "limits.memory"},
        {{.outcome = Outcome::compile_error}, "compile_error", 1, "did not compile"},
        {{.outcome = Outcome::not_started, .start_errno = ENOENT}, "not_started", 127, "No such file"},
        {{.outcome = Outcome::not_started, .start_errno = EACCES}, "not_started", 126, "Permission denied"},
        {{.outcome = Outcome::cancelled}, "cancelled", 137, "was cancelled"},
        {{.outcome = Outcome::stopped}, "stopped", 126, "observe.stop_on"},
        {{.outcome = Outcome::blocked}, "blocked", 126, "before it ran"},
    };
    for (const auto& row : rows) {
        INFO(row.summary);
        CHECK(to_string(row.result.outcome) == row.name);
        CHECK(row.result.exit_status() == row.status);
        CHECK(has(row.result.summary(), row.summary));
        CHECK(row.result.ok() == (row.status == 0));
    }
    CHECK_FALSE(Result{}.ok());
}

TEST_CASE("check throws the end of standard error, harmless on a terminal") {
    CHECK_NOTHROW(Result{.exit_code = 0, .err = "a warning"}.check());
    const Result failed{.exit_code = 2, .err = "first" + std::string(5000, '.') + "\x1B[2Jlast"};
    const auto message = message_of<RunError>([&] { failed.check(); });
    CHECK(message.starts_with("the program exited with 2"));
    CHECK(message.ends_with("last"));
    CHECK_FALSE(has(message, "first"));
    CHECK_FALSE(has(message, "\x1B"));
}

TEST_CASE("printable spells out control characters, and keeps other text") {
    CHECK(printable("plain é") == "plain é");
    CHECK(printable("a\n\x1B") == R"(a\x0a\x1b)");
}

TEST_CASE("for_model keeps both ends of long output, and says what was refused or left out") {
    const Result result{
        .outcome = Outcome::timeout,
        .out = "first" + std::string(5000, '.') + "last",
        .files_omitted = {{"pipe", not_a_regular_file}},
        .violations = {{Violation::Kind::write, "/usr/file", Severity::high, 1, "Write in /workspace."}}};
    const auto text = result.for_model(500);
    for (const auto* part :
         {"first", "last", "limits.timeout", "/usr/file", "Write in /workspace.", "pipe"}) {
        INFO(part << " in " << text);
        CHECK(has(text, part));
    }
    for (const std::size_t most : {0, 1, 10, 100, 500}) CHECK(result.for_model(most).size() <= most);
    CHECK(Result{.exit_code = 0}.for_model() == "(no output)");
}

TEST_CASE("JSON has exact bytes as base64, and a step's fields only when they are set") {
    Result result{.exit_code = 0, .out = "\xFF", .err = "text", .files = {{"name", "abc"}}};
    const auto json = result.to_json();
    CHECK(has(json, R"("outcome":"exited")"));
    CHECK(has(json, R"("signal":null)"));
    CHECK(has(json, R"("stdout_base64":"/w==")"));
    CHECK(has(json, R"("files":{"name":"YWJj"})"));
    CHECK_FALSE(has(json, "stderr_base64"));
    CHECK_FALSE(has(json, R"("value")"));
    result.value = "42";
    CHECK(has(result.to_json(), R"("value":"42")"));
}

TEST_CASE("save_files writes all or none, and replaces a file only on request") {
    const ScratchFolder folder;
    folder.write("out/taken", "old");
    const Result result{.files = {{"d/script", "new"}, {"taken", "new"}}, .file_modes = {{"d/script", 0700}}};
    CHECK_ERROR(PolicyError, result.save_files(folder / "out"), "taken");
    CHECK(folder.read("out/taken") == "old");
    CHECK(folder.read("out/d/script") == "no such file");

    result.save_files(folder / "out", Overwrite::yes);
    CHECK(folder.read("out/taken") == "new");
    CHECK(std::filesystem::status(folder / "out/d/script").permissions() ==
          std::filesystem::perms::owner_all);
}

TEST_CASE("save_files does not leave its folder, by a link or by a name") {
    const ScratchFolder folder;
    std::filesystem::create_directories(folder / "out");
    std::filesystem::create_directory_symlink(folder.path(), folder / "out/link");
    for (const std::string name : {"link/escaped", "../escaped"}) {
        folder.write("out/" + name, "old");
        REQUIRE(folder.read("escaped") == "old");  // An ordinary write does leave it.
        const Result result{.files = {{name, "new"}}};
        CHECK_THROWS_AS(result.save_files(folder / "out", Overwrite::yes), PolicyError);
        CHECK(folder.read("escaped") == "old");
    }
}
