#include <random>

#include "base/sys/text.hpp"
#include "catch.hpp"
#include "fuzz/target.hpp"

using namespace agentbox;

TEST_CASE("the parsers keep their promises on mangled input") {
    for (const auto& target : fuzz::targets()) {
        std::mt19937 chance{5};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
        for (int round = 0; round < (target.name == "logs" ? 1000 : 10'000); ++round) {
            std::string input = target.seeds[round % target.seeds.size()];
            for (auto edits = chance() % 4; edits > 0; --edits) {
                const auto at = 1 + (chance() % input.size());
                const auto copied = input.substr(chance() % input.size(), chance() % 12);
                input.replace(at, chance() % 3,
                              chance() % 2 == 0 ? copied : std::string(1, static_cast<char>(chance())));
            }
            INFO(target.name << ": " << sys::to_hex(input));
            REQUIRE_NOTHROW(target.try_input(input));
        }
    }
}
