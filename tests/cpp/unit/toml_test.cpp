// toml++ alone is undefined for some of these letters, which scripts/sanitize would show.

#include <agentbox/error.hpp>
#include <agentbox/policy.hpp>

#include "catch.hpp"

using namespace agentbox;

TEST_CASE("a letter beyond ASCII is never taken for white space") {
    for (const std::string letter : {"§", "é", "Ω", "Ж", "あ", "ﻼ", "😀"}) {
        INFO(letter);
        const auto after_a_joined_line = "environment.A = \"\"\"\\\n " + letter + R"(""")";
        CHECK(Policy::from_toml(after_a_joined_line).environment.at("A") == letter);
        CHECK_THROWS_AS(Policy::from_toml(letter + "version = 1"), PolicyError);
        CHECK_THROWS_AS(Policy::from_toml("version" + letter + "= 1"), PolicyError);
        CHECK_THROWS_AS(Policy::from_toml("version = 1" + letter), PolicyError);
    }
}
