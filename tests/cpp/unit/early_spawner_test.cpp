#include "catch.hpp"
#include "host/local/spawner_process.hpp"

TEST_CASE("A spawner that was started early is used only if it has all of the policy's limits and rules") {
    const agentbox::protocol::Plan early;
    auto whole = early;
    whole.cell.program_folders.emplace_back("/usr/bin");
    CHECK(agentbox::host::differ_only_in_discovered_parts(early, whole));

    SECTION("a limit") {
        whole.cell.limits.memory = 1 << 20;
    }
    SECTION("a hidden name") {
        whole.hide.emplace_back(".env");
    }
    SECTION("observing") {
        whole.cell.observe.enabled = !early.cell.observe.enabled;
    }
    CHECK_FALSE(agentbox::host::differ_only_in_discovered_parts(early, whole));
}
