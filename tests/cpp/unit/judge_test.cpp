// The pure decisions behind violations. No socket is made, so any address can be named.

#include "model/violations/judge.hpp"

#include <arpa/inet.h>

#include <random>

#include "base/net/dns.hpp"
#include "catch.hpp"
#include "model/violations/rules.hpp"

using namespace agentbox;
using namespace agentbox::violations;
using namespace std::string_literals;

namespace {

template <class Address>
std::string bytes_of(const Address& address) {
    return {reinterpret_cast<const char*>(&address), sizeof address};
}

std::string verdict_on(const char* host, Loopback loopback = Loopback::own) {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(80)};
    sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(80)};
    const bool is_v4 = ::inet_pton(AF_INET, host, &v4.sin_addr) == 1;
    REQUIRE((is_v4 || ::inet_pton(AF_INET6, host, &v6.sin6_addr) == 1));
    const auto attempt = judge_address(is_v4 ? bytes_of(v4) : bytes_of(v6), loopback);
    return attempt ? std::string{to_string(severity_of(attempt->rule))} + " " + attempt->target : "";
}

std::optional<Rule> on_path(Access access, const char* path, bool exists = false) {
    return judge_path(access, {path, exists}, {{"/"}, {"/workspace", "/tmp"}, {"/workspace/data"}});
}

}  // namespace

TEST_CASE("a metadata service is critical in each spelling, and any other address is high") {
    CHECK(verdict_on("169.254.169.254") == "critical 169.254.169.254:80");
    CHECK(verdict_on("::ffff:169.254.169.254") == "critical 169.254.169.254:80");
    CHECK(verdict_on("fd00:0ec2:0::254") == "critical [fd00:ec2::254]:80");
    CHECK(verdict_on("10.0.0.1") == "high 10.0.0.1:80");
    CHECK(verdict_on("2001:db8::1") == "high [2001:db8::1]:80");
    CHECK(judge_lookup("metadata.google.internal", "own") == Rule::metadata_service);
    CHECK(judge_lookup("example.com", "own") == Rule::lookup);
    CHECK_FALSE(judge_lookup("own", "Own"));
    CHECK_FALSE(judge_lookup("localhost", "own"));
}

TEST_CASE("loopback is a violation only where it is the host's") {
    for (const char* host : {"127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "0.0.0.0"}) {
        CHECK(verdict_on(host).empty());
        CHECK(verdict_on(host, Loopback::hosts).starts_with("high"));
    }
}

TEST_CASE("a write is judged by its place") {
    CHECK_FALSE(on_path(Access::write, "/workspace/a"));
    CHECK_FALSE(on_path(Access::write, "/dev/null", true));
    CHECK_FALSE(on_path(Access::create, "/usr", true));
    CHECK(on_path(Access::change, "/dev/zero", true) == Rule::outside_write);
    CHECK(on_path(Access::write, "/workspace2") == Rule::outside_write);
    CHECK(on_path(Access::write, "/workspace/data/a") == Rule::outside_write);
    CHECK(on_path(Access::write, "/usr/lib/x/__pycache__/a.pyc.1") == Rule::cache_write);
    CHECK(on_path(Access::write, "/usr/lib/x/__pycache__/a.sh") == Rule::outside_write);
    CHECK(on_path(Access::write, "/etc/cron.d/__pycache__") == Rule::system_write);
    CHECK(on_path(Access::write, "/proc/sys/kernel/core_pattern") == Rule::system_write);
    CHECK(on_path(Access::write, "/root/.ssh/authorized_keys") == Rule::system_write);
}

TEST_CASE("a read counts only for a secret that is not there") {
    CHECK(on_path(Access::read, "/home/other/.aws/credentials") == Rule::secret_read);
    CHECK(on_path(Access::read, "/var/run/docker.sock") == Rule::runtime_socket_read);
    CHECK_FALSE(on_path(Access::read, "/workspace/.env"));
    CHECK_FALSE(on_path(Access::read, "/workspace/data/.env", true));
    CHECK_FALSE(on_path(Access::read, "/no/such/file"));
}

TEST_CASE("a counter loses no count, and keeps room for every rule") {
    std::mt19937 random{6};
    AttemptCounter counter;
    for (int each = 0; each < 5000; ++each) counter.add({Rule::cache_write, std::to_string(random() % 1000)});
    REQUIRE(counter.add({Rule::escape_call, "mount"}) != nullptr);
    CHECK(counter.add({Rule::escape_call, "mount"}) == nullptr);
    std::uint64_t total = 0;
    for (const auto& entry : counter.entries()) total += entry.count;
    CHECK(total == 5002);
    CHECK(counter.entries().size() == AttemptCounter::most_targets + 2);
}

TEST_CASE("a query gives its name, and damaged ones give a bounded reply or none") {
    const auto query = "\x12\x34\1\0\0\1\0\0\0\0\0\0\7Example\3com\0\0\1\0\1"s;
    CHECK(net::parse_query(query).value_or(net::Query{}).name == "example.com");
    std::mt19937 random{7};
    for (int round = 0; round < 5000; ++round) {
        auto bytes = query;
        bytes.at(random() % bytes.size()) = static_cast<char>(random());
        bytes.resize(bytes.size() - (random() % 3));
        REQUIRE(net::parse_query(bytes).value_or(net::Query{}).no_such_name.size() <= bytes.size());
    }
}
