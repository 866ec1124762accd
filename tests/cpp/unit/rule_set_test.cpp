// No test here opens a socket.

#include <random>

#include "base/sys/text.hpp"
#include "catch.hpp"
#include "model/egress/intersection.hpp"
#include "model/egress/rule_set.hpp"

using namespace agentbox;
using namespace agentbox::egress;
using protocol::Rule;

namespace {

std::optional<Rule> refusing_rule(const std::vector<NetworkRule>& rules, std::string_view address) {
    const auto parsed = net::Address::parse(address);
    if (!parsed) throw std::invalid_argument{std::string{address}};
    const auto refusal = RuleSet{rules}.judge_address({"a.example", 443}, *parsed);
    return refusal ? std::optional{refusal->rule} : std::nullopt;
}

NetworkRule rule_with(const char* host, std::vector<std::string> methods, std::vector<std::string> paths,
                      bool internal = false) {
    NetworkRule rule{host};
    rule.methods = std::move(methods);
    rule.paths = std::move(paths);
    rule.internal = internal;
    return rule;
}

}  // namespace

TEST_CASE("a name may lead to a public address") {
    for (const auto address :
         sys::split("1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 "
                    "198.20.0.0 223.255.255.255 2606:4700::1 ::ffff:1.1.1.1 64:ff9b::101:101",
                    " ")) {
        INFO(address);
        CHECK_FALSE(refusing_rule({"*"}, address));
    }
}

TEST_CASE("a special address needs a rule that names it, or marks the host") {
    for (const auto address : sys::split("0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.127.255.255 127.0.0.1 "
                                         "127.255.0.1 169.254.1.1 172.16.0.1 172.31.255.255 "
                                         "192.0.0.1 192.0.2.1 192.168.0.1 198.19.0.1 224.0.0.1 240.0.0.1 "
                                         "255.255.255.255 :: ::1 0:0:0:0:0:0:0:1 "
                                         "::ffff:127.0.0.1 ::ffff:7f00:1 ::FFFF:0A00:0001 ::10.0.0.1 "
                                         "::1.1.1.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 "
                                         "64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1 2600::5efe:10.0.0.1 "
                                         "100::1 3fff::1 fc00::1 fd12::1 fe80::1 fec0::1 ff02::1",
                                         " ")) {
        INFO(address);
        CHECK(refusing_rule({"*"}, address) == Rule::internal_address);
        CHECK(refusing_rule({"a.example"}, address) == Rule::internal_address);
        CHECK(refusing_rule({"*", std::string{address}}, address) == Rule::internal_address);
        CHECK(refusing_rule({"a.example", net::with_port(address, 444)}, address) == Rule::internal_address);
        CHECK(refusing_rule({"a.example", rule_with("b.example", {}, {}, true)}, address) ==
              Rule::internal_address);
        CHECK_FALSE(refusing_rule({"a.example", std::string{address}}, address));
        CHECK_FALSE(refusing_rule({rule_with("*.example", {}, {}, true)}, address));
    }
}

TEST_CASE("the advice for an internal address keeps the rule's scheme, and its narrowing") {
    const auto advice = [](const NetworkRule& rule) {
        const auto address = net::Address::parse("10.0.0.1").value_or(net::Address{});
        return RuleSet{{rule}}.judge_address({"a.example", 81}, address).value_or(Refusal{}).reason;
    };
    for (const std::string scheme : {"", "http://", "tcp://"}) {
        CHECK_THAT(advice(scheme + "*:81"),
                   Catch::Contains(R"({ host = ")" + scheme + R"(a.example:81", internal = true })"));
    }
    CHECK_THAT(advice(rule_with("http://a.example:81", {"GET"}, {})),
               Catch::EndsWith("its rule in network.allow needs internal = true"));
}

TEST_CASE("one of the host's own addresses counts as internal") {
    const auto own = net::Address::parse("11.9.9.9").value_or(net::Address{});
    const auto opens = [&](const std::vector<NetworkRule>& rules, const char* host) {
        REQUIRE_FALSE(RuleSet{rules}.judge_address({host, 443}, own, false));
        return !RuleSet{rules}.judge_address({host, 443}, own, true);
    };
    CHECK_FALSE(opens({"*"}, "11.9.9.9"));
    for (const char* rule : {"*", "*.example", "a.example"}) CHECK_FALSE(opens({rule}, "a.example"));
    CHECK(opens({"11.9.9.9"}, "11.9.9.9"));
    CHECK(opens({"a.example", "11.9.9.9"}, "a.example"));
    CHECK(opens({rule_with("a.example", {}, {}, true)}, "a.example"));

    // A tool or a remote client cannot open it by naming it.
    CHECK(opens(intersect({"11.9.9.9"}, {"*", "11.9.9.9"}), "11.9.9.9"));
    const auto under_star = intersect({"a.example", "11.9.9.9"}, {"*"});
    CHECK_FALSE(opens(under_star, "11.9.9.9"));
    CHECK_FALSE(opens(under_star, "a.example"));
    CHECK_FALSE(opens(intersect(under_star, {"11.9.9.9"}), "11.9.9.9"));
}

TEST_CASE("a metadata service is refused whatever the policy says") {
    for (const auto address :
         sys::split("169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254 "
                    "::ffff:169.254.169.254 ::ffff:a9fe:a9fe ::a9fe:a9fe 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe:: "
                    "2001::5601:5601",
                    " ")) {
        INFO(address);
        const std::vector<NetworkRule> rules{rule_with("a.example", {}, {}, true), std::string{address}};
        CHECK(refusing_rule(rules, address) == Rule::metadata_service);
        CHECK(RuleSet{rules}.judge_connection({parse_host(address).value_or(""), 443}, Protocol::https));
        CHECK_THROWS(check_rules(rules));
    }
    CHECK(RuleSet{{"*"}}.judge_connection({"metadata.google.internal", 443}, Protocol::https));
}

TEST_CASE("a host has one spelling, and a number in disguise has none") {
    CHECK(parse_host("A.Example.") == "a.example");
    CHECK(parse_host("[::FFFF:7f00:1]") == "127.0.0.1");
    for (const char* text : {"", ".", "a..b", ".a", "a.b..", "2130706433", "0x7f000001", "0177.0.0.1",
                             "127.1", "0x7f.1", "127.0.0.1.", "a.0x", "[a.b]", "[1.2.3.4]", "fe80::1%lo",
                             "a b", "a@b", "a/b", "caf\xc3\xa9.example"}) {
        INFO(text);
        CHECK_FALSE(parse_host(text));
    }
    CHECK_FALSE(parse_host(std::string_view{"1.1.1.1\0a", 9}));
}

TEST_CASE("the rules that name a host most closely are the ones that apply") {
    const RuleSet rules{
        {"*", rule_with("*.example", {"GET"}, {}), rule_with("a.example", {}, {"/v1", "/f/*.whl"})}};
    const auto allows = [&](const char* host, const char* method, const char* target) {
        return !rules.judge_request({host, 443}, {Protocol::https, method, target});
    };
    CHECK(allows("example", "PUT", "/"));
    CHECK(allows("anexample", "PUT", "/"));
    CHECK_FALSE(allows("b.c.example", "PUT", "/"));
    CHECK(allows("a.example", "PUT", "/v1/x?y=/../"));
    CHECK(allows("a.example", "GET", "/f/a/b.whl"));
    for (const char* target :
         {"/", "/v12", "/f/a?.whl", "/v1/..", "/v1/../x", "/v1/%2E%2e/x", "/v1/..%2fx", "/v1/%252e%252e/x",
          "/v1/..;/x", "/v1/..\\x", "/v1/%c0%ae%c0%ae/x", "/v1/%00", "/f/a.tar;.whl", "/f/a.tar%3F.whl"}) {
        INFO(target);
        CHECK_FALSE(allows("a.example", "GET", target));
    }
}

TEST_CASE("tightening never widens") {
    std::mt19937 chance{7};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    const auto any = [&](std::initializer_list<const char*> choices) {
        return std::data(choices)[chance() % choices.size()];
    };
    const auto some_rules = [&] {
        std::vector<NetworkRule> rules;
        for (auto left = chance() % 4; left > 0; --left)
            rules.push_back(rule_with(
                any({"*", "*.example", "a.example", "http://a.example:443", "b.example", "10.0.0.1"}),
                {any({"GET", "PUT"})}, {any({"/", "/a"})}, chance() % 2 == 0));
        return rules;
    };
    const auto inside = net::Address::from_bytes({"\x0a\0\0\1", 4});
    int allowed = 0;
    for (int round = 0; round < 20'000; ++round) {
        const RuleSet before{some_rules()};
        RuleSet after = before;
        after.tighten(some_rules());
        const Destination to{any({"a.example", "b.example", "other", "10.0.0.1"}), 443};
        const RequestInfo question{chance() % 4 == 0 ? Protocol::http : Protocol::https, any({"GET", "PUT"}),
                                   any({"/a", "/b"})};
        if (after.judge_request(to, question)) continue;
        ++allowed;
        REQUIRE_FALSE(before.judge_request(to, question));
        REQUIRE((after.judge_address(to, inside) || !before.judge_address(to, inside)));
    }
    CHECK(allowed > 100);
}
