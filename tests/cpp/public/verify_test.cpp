// verify() starts servers, so tests/python/test_verify.py runs it, in a private network.

#include "fixtures.hpp"

using namespace agentbox;

TEST_CASE("a verification fails if a probe failed, and not if one was skipped") {
    Verification verification{
        .probes = {{.status = Probe::Status::passed}, {.status = Probe::Status::skipped}}};
    CHECK(verification.ok());
    verification.probes.push_back({.status = Probe::Status::failed});
    CHECK_FALSE(verification.ok());
    CHECK(to_string(Probe::Status::skipped) == "skipped");
}

TEST_CASE("each format of a verification has its failures and versions") {
    const Verification verification{
        .probes = {{"limits", "memory", "memory is bounded"},
                   {"limits", "disk", "disk is bounded", Probe::Status::failed, "wrote <all> & more"}},
        .components = {{"kernel", "6.1", 30}, {"python", "3.11"}},
        .enforced = {.limits = "rlimit"}};
    const auto text = verification.to_text();
    CHECK(has(text, "1 passed, 1 failed, 0 skipped, at the container level with rlimit limits"));
    CHECK(has(text, "wrote <all> & more"));
    CHECK(has(text, "6.1, 30 days old"));

    const auto json = verification.to_json();
    CHECK(has(json, R"("ok":false)"));
    CHECK(has(json, R"("age_days":null)"));

    const auto xml = verification.to_junit();
    CHECK(has(xml, R"(tests="2" failures="1")"));
    CHECK(has(xml, R"(<failure message="disk is bounded: wrote &#60;all&#62; &#38; more"/>)"));
}
