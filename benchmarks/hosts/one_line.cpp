// Reads counts. For each, runs that many new lines of Python, reads their output, and prints the seconds that
// they took.

#include <chrono>
#include <iostream>

#include <agentbox/sandbox.hpp>

int main() try {
    agentbox::Sandbox box;
    for (int count = 0, number = 0; std::cin >> count;) {
        const auto began = std::chrono::steady_clock::now();
        while (count-- > 0) {
            const auto result = box.run({.source = "print(6 * " + std::to_string(number) + ")"});
            result.check();
            if (std::stoi(result.out) != 6 * number++) return 1;
        }
        std::cout << std::chrono::duration<double>{std::chrono::steady_clock::now() - began}.count() << '\n'
                  << std::flush;
    }
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
