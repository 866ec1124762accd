#include <iterator>

#include <boost/version.hpp>
#if BOOST_VERSION >= 108800
#include <boost/process/v1.hpp>
namespace process = boost::process::v1;
#else
#include <algorithm>
#include <utility>

#include <boost/process.hpp>
namespace process = boost::process;
#endif

#include <agentbox/sandbox.hpp>

#include "catch.hpp"

namespace {

struct Ending {
    int status;
    std::string out;
    std::string err;
};

Ending run_command(const std::vector<std::string>& arguments) {
    process::ipstream out;
    process::ipstream err;
    process::child command{AGENTBOX_COMMAND, process::args(arguments), process::std_in.close(),
                           process::std_out > out, process::std_err > err};
    // Each stream is short enough to wait in its pipe.
    command.wait();
    return {command.exit_code(), {std::istreambuf_iterator{out}, {}}, {std::istreambuf_iterator{err}, {}}};
}

}  // namespace

TEST_CASE("the exit status follows timeout(1)") {
    struct Case {
        std::vector<std::string> arguments;
        int status;
        std::string_view says;
    };
    const std::vector<Case> cases{
        {{"run", "-c", "print(6 * 7)"}, 0, "42\n"},
        {{"run", "-c", "exit(3)"}, 3, ""},
        {{"exec", "--", "sh", "-c", "kill -TERM $$"}, 143, "SIGTERM"},
        {{"exec", "--timeout", "100ms", "--", "sleep", "50"}, 124, "limits.timeout"},
        {{"run", "--set", "limits.cpu_time=0.2", "-c", "while True: pass"}, 124, "limits.cpu_time"},
        {{"run", "--memory", "32m", "-c", "b'x' * (200 << 20)"}, 137, "limits.memory"},
        {{"run", "-l", "c", "-c", "oops"}, 1, "error"},
        {{"run", "--memory", "lots", "-c", "1"}, 125, "not a size"},
        {{"run", "--no-such-flag"}, 125, "--no-such-flag"},
        {{"run", "/no/such/file.py"}, 125, "/no/such/file.py"},
        {{"exec", "--", "/etc/passwd"}, 126, "Permission denied"},
        {{"exec", "--", "no-such-program"}, 127, "no-such-program"},
    };
    for (const auto& each : cases) {
        const auto ending = run_command(each.arguments);
        INFO(each.arguments.back() << " printed " << ending.out << ending.err);
        CHECK(ending.status == each.status);
        CHECK(has(ending.out + ending.err, each.says));
    }
}

TEST_CASE("a command's arguments arrive as they were given") {
    const auto ending = run_command({"exec", "--", "echo", "[a,b]", "--json", "--", "a b"});
    CHECK(ending.out == "[a,b] --json -- a b\n");
}

TEST_CASE("the command and the library give one version") {
    const std::string version{agentbox::version()};
    CHECK(has(version, "."));
    CHECK(has(run_command({"--version"}).out, version));
}
