// A call and a session on the server at the given URL. tests/python/integrations/test_remote.py runs it.

#include <iostream>

#include <agentbox/agentbox.hpp>

int main(int argc, char** argv) try {
    agentbox::Policy policy;
    policy.isolation = {agentbox::Isolation::remote};
    policy.remote.url = argc == 2 ? argv[1] : "";
    agentbox::Sandbox box{policy};
    const auto result = box.run({.source = "print(6 * 7)"});
    std::cout << result.enforced.remote_isolation << ' ' << result.out;

    auto session = box.session();
    session.run({.source = "x = 41"});
    session.write_file("a.txt", "hello");
    std::cout << session.run({.source = "x + 1"}).value.value_or("") << ' ' << session.read_file("a.txt")
              << '\n';
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
