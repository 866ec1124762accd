#include "fixtures.hpp"

using namespace agentbox;

TEST_CASE("doctor reports the level and the limits that a call really gets") {
    const auto diagnosis = doctor();
    INFO(diagnosis.to_text());
    CHECK(diagnosis.ok);
    std::map<std::string, Check> checks;
    for (const auto& each : diagnosis.checks) {
        checks[each.name] = each;
        if (each.status == Check::Status::ok) CHECK(each.fix.empty());
    }
    const bool has_cgroup = Sandbox{}.exec({.argv = {"true"}}).enforced.limits != "rlimit";
    CHECK(checks.at("container").status == Check::Status::ok);
    CHECK(has(checks.at("limits").detail, "no cgroup") == !has_cgroup);
}

TEST_CASE("doctor throws for a wrong policy") {
    Policy policy;
    policy.isolation.clear();
    CHECK_ERROR(PolicyError, doctor(policy), "isolation");
}

TEST_CASE("a diagnosis gives each check with its fix") {
    const Diagnosis diagnosis{
        .checks = {{"container", Check::Status::failed, "no namespaces", "Allow them."}}};
    for (const auto* part : {"container", "failed", "no namespaces", "Allow them."}) {
        INFO(part);
        CHECK(has(diagnosis.to_text(), part));
        CHECK(has(diagnosis.to_json(), part));
    }
    CHECK(has(diagnosis.to_json(), R"("ok":false)"));
}

TEST_CASE("the AppArmor profile lets the helper use user namespaces") {
    CHECK(has(apparmor_profile(), "/agentbox-spawner\""));
    CHECK(has(apparmor_profile(), "userns,"));
}
