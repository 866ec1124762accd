#include <algorithm>

#include "fixtures.hpp"

using namespace agentbox;
using namespace std::chrono_literals;

TEST_CASE("a manifest is the same from a file, TOML, JSON or an initializer") {
    const Manifest manifest{.name = "sales",
                            .allow = {"api.example.com"},
                            .programs = {"git"},
                            .limits = {.timeout = 20s},
                            .tier = 2};
    const auto* text =
        "name = 'sales'\nallow = ['api.example.com']\nprograms = ['git']\ntier = 2\n"
        "[limits]\ntimeout = '20s'";
    const ScratchFolder folder;
    folder.write("tool.toml", text);
    CHECK(Manifest::load(folder / "tool.toml") == manifest);
    CHECK(Manifest::from_toml(text) == manifest);
    CHECK(Manifest::from_json(manifest.to_json()) == manifest);
}

TEST_CASE("a manifest that is wrong is refused, by the name of its key") {
    const Manifest risky{.name = "tool", .tier = 4};
    CHECK_ERROR(PolicyError, risky.validate(), "tier");
    CHECK_ERROR(PolicyError, intersect(Policy{}, risky), "tier");
    CHECK_ERROR(PolicyError, Manifest{}.validate(), "name");
    CHECK_ERROR(PolicyError, Manifest::from_toml("name = 'a'\nprogram = []"), R"(did you mean "programs")");
}

TEST_CASE("a tool gets what both it and the ceiling name, and hears of the rest") {
    const ScratchFolder folder;
    folder.write("data/sales/file", "");
    folder.write("other/file", "");
    Policy ceiling;
    ceiling.filesystem.read = {{folder / "data", "/data"}};
    ceiling.network.allow = {"*.example.com"};
    const auto grant =
        intersect(ceiling, {.name = "tool",
                            .read = {(folder / "data/sales").string(), (folder / "other").string()},
                            .allow = {"api.example.com", "example.org"},
                            .limits = {.timeout = 5s, .memory = gibibytes(8)}});
    CHECK(grant.policy.filesystem.read == std::vector<ReadPath>{{folder / "data/sales", "/data/sales"}});
    REQUIRE(grant.policy.network.allow.size() == 1);
    CHECK(grant.policy.network.allow.front().host == "api.example.com");
    CHECK(grant.policy.limits.timeout == 5s);
    CHECK(grant.policy.limits.memory == ceiling.limits.memory);
    CHECK(grant.withheld.size() == 3);
    for (const auto* part : {"/other", "example.org", "memory"}) {
        INFO(part);
        CHECK(std::ranges::any_of(grant.withheld, [&](const std::string& line) { return has(line, part); }));
    }
}

TEST_CASE("a client's policy can narrow a server's, and never widen it") {
    const Policy ceiling;
    Policy wanted;
    wanted.limits.timeout = 5s;
    wanted.limits.memory.reset();
    wanted.filesystem.read = {"/usr/share:/data"};
    wanted.network.allow = {"example.com"};
    const auto grant = intersect(ceiling, wanted);
    Policy expected = ceiling;
    expected.limits.timeout = 5s;
    CHECK(grant.policy == expected);
    CHECK_FALSE(grant.withheld.empty());
    CHECK(intersect(ceiling, ceiling).withheld.empty());
}

TEST_CASE("explain says which source set each value") {
    Policy from_file;
    from_file.limits.disk = mebibytes(7);
    Policy with_flags = from_file;
    with_flags.limits.open_files = 99;
    const auto explanation =
        explain(with_flags, {.tool = Manifest{.name = "counter", .limits = {.timeout = 5s}}},
                {{"policy.toml", from_file}, {"flags", with_flags}});
    std::map<std::string, Explanation::Row> rows;
    for (const auto& row : explanation.origins) rows[row.key] = row;
    CHECK(rows["limits.disk"].value == R"("7MiB")");
    CHECK(rows["limits.disk"].origin == "policy.toml");
    CHECK(rows["limits.open_files"].origin == "flags");
    CHECK(has(rows["limits.timeout"].origin, "counter"));
    CHECK(explanation.grant.policy.limits.timeout == 5s);
    CHECK(has(explanation.to_text(), "policy.toml"));
    CHECK(has(explanation.to_json(), R"("origin":"flags")"));
}

TEST_CASE("check warns of each dangerous grant") {
    Policy policy;
    CHECK(check(policy).empty());
    policy.network.allow = {"*"};
    CHECK(has(check(policy).at(0), "*"));
    policy = {};
    policy.limits.memory.reset();
    CHECK(has(check(policy).at(0), "memory"));
}

TEST_CASE("a call that names a tool gets only its manifest, for as long as it is registered") {
    Policy policy;
    policy.filesystem.read = {"/etc/passwd:/data/file"};
    Sandbox box{policy};
    Job job{.argv = {"cat", "/data/file"}};
    REQUIRE(box.exec(job).ok());

    job.tool = "reader";
    CHECK(box.register_tool({.name = "reader", .programs = {"*"}}).empty());
    CHECK(has(box.exec(job).err, "No such file"));
    box.register_tool({.name = "reader", .read = {"/etc/passwd"}, .programs = {"*"}});
    CHECK(box.exec(job).ok());

    Job held = held_job();
    held.tool = "reader";
    Call under_way = box.start(held);
    box.unregister_tool("reader");
    CHECK_ERROR(PolicyError, box.exec(job), "reader");
    CHECK_ERROR(PolicyError, box.unregister_tool("reader"), "reader");
    under_way.close_input();
    CHECK(under_way.wait().ok());
}
