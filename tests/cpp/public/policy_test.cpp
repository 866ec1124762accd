#include <cmath>

#include "fixtures.hpp"

using namespace agentbox;
using namespace std::chrono_literals;

TEST_CASE("a malformed table header is an error, also in a build with assertions") {
    for (const auto* text : {"[=]", "[!limits]", "[[,]]", "[ #"})
        CHECK_THROWS_AS(Policy::from_toml(text), PolicyError);
}

TEST_CASE("a policy reads back from its own TOML and JSON") {
    Policy policy{Preset::strict};
    policy.limits.memory.reset();
    policy.limits.disk_io = mebibytes(50);
    policy.limits.cpu_time = 1500ms;
    policy.limits.cpus = 0.25;
    policy.filesystem.read = {"/usr/share:/data", "/usr/include"};
    policy.environment = {{"odd key", "\"\\\n\x7F😀"}};
    policy.languages["perl"] = {.file = "main.pl", .run = {"perl", "{source}"}};
    CHECK(Policy::from_toml(policy.to_toml()) == policy);
    CHECK(Policy::from_json(policy.to_json()) == policy);
    CHECK_FALSE(policy == Policy{Preset::strict});
}

TEST_CASE("network rules, secrets and quotas read back too") {
    Policy policy;
    NetworkRule rule{"api.example.com"};
    rule.methods = {"GET"};
    rule.paths = {"/v1/*"};
    policy.network.allow = {"*.example.org:8443", rule};
    policy.network.upload.reset();
    policy.secrets["TOKEN"] = {.from_env = "HOST_TOKEN", .hosts = {"api.example.com"}, .ttl = 5min};
    policy.tenants["*"] = {.cpus = std::nullopt, .concurrency = 3};
    policy.risk = {.tier = 2, .may = {"write"}};
    policy.observe.stop_on = Severity::high;
    CHECK(Policy::from_toml(policy.to_toml()) == policy);
    CHECK(Policy::from_json(policy.to_json()) == policy);
}

TEST_CASE("an empty document is the default policy, and a preset is the same by either road") {
    CHECK(Policy::from_toml("") == Policy{});
    CHECK(Policy::from_json("{}") == Policy{});
    for (const auto preset : {Preset::standard, Preset::strict, Preset::large}) {
        const auto policy = Policy::from_toml("preset = '" + std::string{to_string(preset)} + "'");
        CHECK(policy == Policy{preset});
        CHECK(policy.preset() == preset);
    }
    CHECK(Policy{Preset::strict}.limits.processes < Policy{}.limits.processes);
    CHECK(Policy{Preset::large}.limits.memory > Policy{}.limits.memory);
}

TEST_CASE("an override beats the file, and the file beats its preset") {
    const auto policy = Policy::from_toml("[limits]\nmemory = '1GiB'\ntimeout = '5s'",
                                          {"preset=large", "limits.timeout=none"});
    CHECK_FALSE(policy.limits.timeout.has_value());
    CHECK(policy.limits.memory == gibibytes(1));
    CHECK(policy.limits.disk == Policy{Preset::large}.limits.disk);
}

TEST_CASE("load starts relative paths at the file, and names the line of a mistake") {
    const ScratchFolder folder;
    folder.write("data/file", "");
    folder.write("good.toml", "[filesystem]\nread = ['data:/data']");
    folder.write("bad.toml", "[limits]\nmemroy = '1GiB'");
    CHECK(Policy::load(folder / "good.toml").filesystem.read.at(0) == ReadPath{folder / "data", "/data"});
    CHECK_FALSE(Policy::load(folder / "good.toml", {"warm=false"}).warm);
    CHECK_ERROR(PolicyError, Policy::load(folder / "bad.toml"), "bad.toml:2");
    CHECK_ERROR(PolicyError, Policy::load(folder / "bad.toml"), R"(did you mean "memory")");
    CHECK_ERROR(PolicyError, Policy::load(folder / "missing.toml"), "missing.toml");
    CHECK_ERROR(PolicyError, Policy::from_json(R"({"limits": {"processes": []}})"), "limits.processes");
}

TEST_CASE("validate names the key of a value that only C++ could set") {
    const auto refusal = [](void (*spoil)(Policy&)) {
        Policy policy;
        spoil(policy);
        return message_of<PolicyError>([&] { policy.validate(); });
    };
    CHECK(refusal([](Policy&) {}) == "nothing thrown");
    CHECK(has(refusal([](Policy& policy) { policy.isolation.clear(); }), "isolation"));
    CHECK(has(refusal([](Policy& policy) { policy.limits.cpus = std::nan(""); }), "limits.cpus"));
    CHECK(has(refusal([](Policy& policy) { policy.limits.memory = ByteSize{}; }), "limits.memory"));
    CHECK(has(refusal([](Policy& policy) { policy.limits.cpu_time = Duration::min(); }), "limits.cpu_time"));
    CHECK(has(refusal([](Policy& policy) { policy.environment[""] = ""; }), "environment"));
    CHECK(has(refusal([](Policy& policy) { policy.network.allow.emplace_back(); }), "network.allow"));
    CHECK(has(refusal([](Policy& policy) { policy.risk.tier = 4; }), "risk.tier"));
}

TEST_CASE("a ReadPath appears at its own path unless it names another") {
    CHECK(ReadPath{"/usr/share"} == ReadPath{"/usr/share", "/usr/share"});
    CHECK(ReadPath{std::string{"/usr/share:/data"}} == ReadPath{"/usr/share", "/data"});
    CHECK(ReadPath{"inner:/data"}.host == std::filesystem::current_path() / "inner");
}

TEST_CASE("a file's language follows from its extension, with the policy's own languages too") {
    Policy policy;
    CHECK(language_of("folder/script.py", policy) == "python");
    CHECK_FALSE(language_of("script.pl", policy).has_value());
    policy.languages["perl"] = {.file = "main.pl", .run = {"perl", "{source}"}};
    CHECK(language_of("script.pl", policy) == "perl");
}

TEST_CASE("each choice in a policy is spelled as in TOML") {
    CHECK(to_string(Preset::standard) == "default");
    CHECK(to_string(Isolation::microvm) == "microvm");
    CHECK(to_string(Accelerator::emulated) == "emulated");
    CHECK(to_string(Execute::runtime) == "runtime");
    CHECK(to_string(Scan::Mode::block) == "block");
}
