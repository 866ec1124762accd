#include <agentbox/agentbox.hpp>

#include "catch.hpp"

using namespace agentbox;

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
