#include "fixtures.hpp"

using namespace agentbox;

TEST_CASE("a standing is read back from its name") {
    for (const auto standing : {Standing::provisional, Standing::trusted, Standing::quarantined})
        CHECK(parse_standing(to_string(standing)) == standing);
    CHECK_ERROR(PolicyError, parse_standing("famous"), "famous");
}

TEST_CASE("a person's decision holds for one version of an agent, and is on record") {
    const ScratchFolder folder;
    Policy policy;
    policy.provisional.store = folder / "agents.db";
    Sandbox box{policy};
    const agents::Id id{.agent = "analyst", .agent_version = "2"};
    agents::set(folder / "agents.db", id, Standing::quarantined, "security", "read its log",
                {folder / "log"});

    CHECK(box.exec({.argv = {"true"}, .agent = "analyst", .agent_version = "1"}).ok());
    CHECK(box.exec({.argv = {"true"}, .agent = "analyst", .agent_version = "2"}).outcome == Outcome::blocked);
    CHECK_ERROR(PolicyError, box.exec({.argv = {"true"}}), "agent");
    CHECK(agents::list(folder / "agents.db") ==
          std::vector<agents::Record>{{.id = {"analyst", "1"}, .clean_calls = 1},
                                      {.id = id, .standing = Standing::quarantined}});

    const auto event = agents::history(folder / "agents.db").at(0);
    CHECK(event.id == id);
    CHECK(event.standing == Standing::quarantined);
    CHECK(event.by == "security");
    CHECK(event.reason == "read its log");
    CHECK(has(records_of(folder / "log", {.type = "standing"}).at(0), "read its log"));
}

TEST_CASE("reading a store that is missing is an error, and makes none") {
    const ScratchFolder folder;
    CHECK_ERROR(Error, agents::list(folder / "missing.db"), "missing.db");
    CHECK_ERROR(Error, agents::history(folder / "missing.db"), "missing.db");
    CHECK(std::filesystem::is_empty(folder.path()));
}
