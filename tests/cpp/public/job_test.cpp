#include <cerrno>

#include "fixtures.hpp"

using namespace agentbox;
using namespace std::chrono_literals;

TEST_CASE("a job's files, variables, folder and input reach the program, and its changes come back") {
    const std::string bytes{"\0\xFF", 2};
    const auto result = Sandbox{}.run({.source = "cat - given > ../made; rm ../old; echo $NAME",
                                       .language = "bash",
                                       .input = "in",
                                       .files = {{"d/given", bytes}, {"old", ""}},
                                       .env = {{"NAME", "value"}},
                                       .cwd = "d"});
    CHECK(result.out == "value\n");
    CHECK(result.files == Files{{"made", "in" + bytes}});
    CHECK(result.files_deleted == std::vector<std::string>{"old"});
}

TEST_CASE("each way to compare grades as it says") {
    Sandbox box;
    const auto passes = [&](std::string printed, Compare compare) {
        const Job job{.argv = {"cat"}, .input = std::move(printed), .expected = "1 2\n", .compare = compare};
        return present(box.exec(job).passed);
    };
    CHECK(passes("1 2\n", Compare::exact));
    CHECK_FALSE(passes("1 2 \n", Compare::exact));
    CHECK(passes("1 2 \n", Compare::lines));
    CHECK_FALSE(passes("1\n2\n", Compare::lines));
    CHECK(passes("1\n2\n", Compare::tokens));
    CHECK_FALSE(passes("12\n", Compare::tokens));
    CHECK(parse_compare("tokens") == Compare::tokens);
    CHECK_ERROR(PolicyError, parse_compare("token"), R"(did you mean "tokens")");
}

TEST_CASE("what the program does is an outcome, and never an exception") {
    Policy policy;
    policy.limits.output = kibibytes(1);
    policy.languages["picky"] = {.file = "main.picky", .compile = {"false"}, .run = {"true"}};
    Sandbox box{policy};
    CHECK(box.exec(shell_job("exit 3")).exit_code == 3);
    CHECK(box.exec({.argv = {"no-such-program"}}).start_errno == ENOENT);
    CHECK(box.run({.language = "picky"}).outcome == Outcome::compile_error);

    const auto flood = box.exec(shell_job("head -c 9000 /dev/zero; echo end"));
    CHECK(flood.truncated);
    CHECK(flood.out.size() == 1024);
    CHECK(flood.out_tail.ends_with("end\n"));
}

TEST_CASE("a job that is wrong is refused, by the name of its field") {
    Sandbox box;
    const auto refusal = [&](Job job) {
        return message_of<PolicyError>([&] { box.start(std::move(job)).wait(); });
    };
    CHECK(has(refusal({.source = std::string(bounds::source.bytes + 1, '#')}), "source"));
    CHECK(has(refusal({.language = "cobol"}), "cobol"));
    CHECK(has(refusal({.argv = {std::string{"a\0b", 3}}}), "argv"));
    CHECK(has(refusal({.files = {{"../out", ""}}}), "files"));
    CHECK(has(refusal({.env = {{"A=B", ""}}}), "env"));
    CHECK(has(refusal({.timeout = -1s}), "timeout"));
    CHECK(has(refusal({.timeout = Duration::max()}), "timeout"));
    CHECK(has(refusal({.agent = std::string(bounds::label.bytes + 1, 'a')}), "agent"));
    CHECK(refusal({.agent = std::string(bounds::label.bytes, 'a')}) == "nothing thrown");
}
