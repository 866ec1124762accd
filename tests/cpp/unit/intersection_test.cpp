// An intersection is never wider than either side. No test here opens a socket.

#include <random>

#include <agentbox/error.hpp>
#include <agentbox/grants.hpp>

#include <set>
#include "base/protocol/hide_patterns.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "catch.hpp"
#include "model/egress/rule_set.hpp"
#include "model/policy/write.hpp"
#include "scratch_folder.hpp"

using namespace agentbox;
using namespace agentbox::egress;
namespace fs = std::filesystem;

namespace {

using Words = std::vector<std::string>;

Words words(std::string_view text) {
    const auto pieces = sys::split(text, " ");
    return {pieces.begin(), pieces.end()};
}

class Dice {
public:
    bool one_in(unsigned sides) { return random_() % sides == 0; }

    std::string any(std::string_view choices) {
        const auto all = words(choices);
        return all.at(random_() % all.size());
    }

    Words some(std::string_view choices, unsigned rarity = 3) {
        auto kept = words(choices);
        std::erase_if(kept, [&](const auto&) { return !one_in(rarity); });
        return kept;
    }

    template <class Value>
    std::optional<Value> limit(Value unit) {
        if (one_in(4)) return std::nullopt;
        return unit * static_cast<int>(1 + (random_() % 9));
    }

    std::vector<NetworkRule> rules() {
        std::vector<NetworkRule> list;
        for (auto count = random_() % 6; count > 0; --count) try {
                auto longer = list;
                auto& rule = longer.emplace_back(
                    (one_in(4) ? any("http:// tcp://") : "") +
                    any("* *.example *.a.example a.example b.a.example 10.0.0.1 1.1.1.1") +
                    (one_in(3) ? any(":443 :80") : ""));
                rule.methods = some("GET post PUT", 4);
                rule.paths = some("/ /v1 /v1/ /v1/x /v1* /v10 /v1/*.whl /*/x", 9);
                rule.internal = one_in(3);
                rule.inspect = !one_in(6);
                check_rules(longer);
                list = longer;
            } catch (const PolicyError&) {  // NOLINT(bugprone-empty-catch): no policy could have it.
            }
        return list;
    }

private:
    std::mt19937 random_{8};  // NOLINT(cert-msc*, bugprone-random-generator-seed)
};

/// Each thing that the rules let through, of many that could be tried.
std::set<std::string> passes(const std::vector<NetworkRule>& rules) {
    static const auto hosts =
        words("a.example b.a.example c.a.example c.example other.test 10.0.0.1 1.1.1.1");
    static const auto paths = words("/ /v1 /v1/x /v1/x/y /v10 /v1/a.whl /v1/a;.whl /a/x /v1/../x");
    static const auto internal = net::Address::parse("10.9.9.9").value_or(net::Address{});
    const RuleSet book{rules};
    std::set<std::string> passed;
    for (const auto& host : hosts) {
        for (const std::uint16_t port : {80, 443}) {
            const Destination to{host, port};
            if (book.judge_connection(to, Protocol::https)) continue;
            const auto place = to.to_text();
            passed.insert(place);
            if (!book.judge_address(to, internal)) passed.insert(place + " internal");
            if (book.handling(to) < Handling::http) passed.insert(place + " unread");
            if (book.handling(to) < Handling::tls_name) passed.insert(place + " raw");
            for (const auto protocol : {Protocol::https, Protocol::http}) {
                for (const char* method : {"GET", "POST", "DELETE"}) {
                    for (const auto& path : paths) {
                        if (!book.judge_request(to, {protocol, method, path}))
                            passed.insert(
                                sys::format("{} {} {} {}", place, static_cast<int>(protocol), method, path));
                    }
                }
            }
        }
    }
    return passed;
}

std::string spelled(const std::vector<NetworkRule>& rules) {
    std::string text;
    for (const auto& rule : rules) text += policy::to_toml(rule) + " ";
    return text;
}

template <class Value>
bool is_the_lower(const std::optional<Value>& got, const std::optional<Value>& one,
                  const std::optional<Value>& other) {
    return got == (one && other ? std::min(one, other) : std::max(one, other));
}

bool is_common(Words got, Words one, Words other) {
    for (auto* each : {&got, &one, &other}) std::ranges::sort(*each);
    Words both;
    std::ranges::set_intersection(one, other, std::back_inserter(both));
    return got == both;
}

std::set<std::string> shown(const std::vector<ReadPath>& inputs, const Words& hide, const Words& files) {
    std::set<std::string> seen;
    for (const auto& input : inputs) {
        const std::string top = fs::canonical(input.host);
        for (const auto& file : files) {
            if (sys::is_within(file, top) && !protocol::HidePatterns{hide}.covers(file.substr(top.size())))
                seen.insert(file);
        }
    }
    return seen;
}

}  // namespace

TEST_CASE("a tool's network is within the ceiling's and its manifest's") {
    Dice dice;
    std::size_t given = 0;
    std::size_t possible = 0;
    for (int round = 0; round < 1500; ++round) {
        Policy ceiling;
        ceiling.network.allow = dice.rules();
        const Manifest manifest{.name = "t", .allow = dice.rules()};
        const auto grant = intersect(ceiling, manifest);
        INFO(spelled(ceiling.network.allow)
             << "& " << spelled(manifest.allow) << "= " << spelled(grant.policy.network.allow));
        grant.policy.validate();
        const auto got = passes(grant.policy.network.allow);
        const auto offered = passes(ceiling.network.allow);
        const auto asked = passes(manifest.allow);
        REQUIRE(std::ranges::includes(offered, got));
        REQUIRE(std::ranges::includes(asked, got));
        if (got != asked) REQUIRE_FALSE(grant.withheld.empty());
        REQUIRE(
            passes(intersect(ceiling, {.name = "t", .allow = ceiling.network.allow}).policy.network.allow) ==
            offered);
        given += got.size();
        possible += std::ranges::count_if(asked, [&](const auto& each) { return offered.contains(each); });
    }
    CHECK(given > possible * 9 / 10);  // Giving nothing would pass all the rest.
}

TEST_CASE("a tool's files are within the ceiling's and its manifest's") {
    const ScratchFolder scratch;
    const std::string top = scratch.path();
    Words files;
    for (const auto& name : words("a/f a/b/f a/b/c/f a/b/c/k.key ab/f z/f")) {
        sys::make_folders(sys::parent_of(files.emplace_back(sys::join(top, name))));
        sys::create_file(files.back(), "");
    }
    fs::create_directory_symlink("../z", top + "/a/out");
    fs::create_directory_symlink("a/b", top + "/in");
    Dice dice;
    const auto paths = [&] {
        std::vector<ReadPath> list;
        for (const auto& name : dice.some(". a a/b a/b/c a/b/f ab z a/out in a/out/../ab", 5))
            list.emplace_back(sys::join(top, name));
        return list;
    };
    std::size_t given = 0;
    for (int round = 0; round < 2000; ++round) {
        Policy ceiling;
        ceiling.filesystem = {.read = paths(), .hide = dice.some("*.key c /b/c /a/*/f /b/*/k.key /f", 5)};
        const Manifest manifest{.name = "t", .read = paths()};
        const auto granted = intersect(ceiling, manifest).policy.filesystem;
        const auto got = shown(granted.read, granted.hide, files);
        REQUIRE(std::ranges::includes(shown(ceiling.filesystem.read, ceiling.filesystem.hide, files), got));
        REQUIRE(std::ranges::includes(shown(manifest.read, {}, files), got));
        given += got.size();
    }
    CHECK(given > 2000);
}

TEST_CASE("the rest of a tool's policy is within both too") {
    Dice dice;
    const auto limits = [&] {
        const auto size = dice.limit<std::uint64_t>(8);
        return Limits{.timeout = dice.limit<Duration>(std::chrono::seconds{1}),
                      .cpus = dice.limit(0.5),
                      .memory = size ? std::optional{mebibytes(*size)} : std::nullopt,
                      .processes = dice.limit<std::uint64_t>(4),
                      .require_cgroups = dice.one_in(2)};
    };
    for (int round = 0; round < 2000; ++round) {
        Policy ceiling;
        ceiling.limits = limits();
        ceiling.filesystem = {.execute = dice.one_in(2) ? Execute::all : Execute::runtime,
                              .programs = dice.some("a b c", 2)};
        ceiling.packages.approved = dice.some("a b c", 2);
        const auto secrets = dice.some("A B C", 2);
        for (const auto& name : secrets) ceiling.secrets[name] = {.from_env = name, .file = true};
        ceiling.risk.tier = dice.one_in(2) ? std::optional{2U} : std::nullopt;
        const Manifest tool{.name = "t",
                            .secrets = dice.some("A B C", 2),
                            .programs = dice.some("a b c", 2),
                            .packages = dice.some("a b c", 2),
                            .limits = limits(),
                            .tier = dice.one_in(2) ? 1 : 3};
        const Policy got = intersect(ceiling, tool).policy;
        REQUIRE(is_the_lower(got.limits.timeout, ceiling.limits.timeout, tool.limits.timeout));
        REQUIRE(is_the_lower(got.limits.cpus, ceiling.limits.cpus, tool.limits.cpus));
        REQUIRE(is_the_lower(got.limits.memory, ceiling.limits.memory, tool.limits.memory));
        REQUIRE(is_the_lower(got.limits.processes, ceiling.limits.processes, tool.limits.processes));
        REQUIRE(got.limits.require_cgroups ==
                (ceiling.limits.require_cgroups || tool.limits.require_cgroups));
        REQUIRE(got.filesystem.execute == Execute::runtime);
        REQUIRE(is_common(
            got.filesystem.programs, tool.programs,
            ceiling.filesystem.execute == Execute::all ? tool.programs : ceiling.filesystem.programs));
        REQUIRE(is_common(got.packages.approved, tool.packages, ceiling.packages.approved));
        Words kept;
        for (const auto& entry : got.secrets) kept.push_back(entry.first);
        REQUIRE(is_common(kept, tool.secrets, secrets));
        REQUIRE(got.risk.tier == std::max(ceiling.risk.tier, tool.tier));
    }
}
