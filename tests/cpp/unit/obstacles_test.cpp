#include "engine/obstacles.hpp"

#include "catch.hpp"

using agentbox::engine::explain_refusal;

TEST_CASE("a refusal gets the fix for the host's own obstacle") {
    CHECK(has(explain_refusal("cannot set uid_map", {.apparmor_restricts = true}),
              "doctor --apparmor-profile"));
    CHECK(has(explain_refusal("cannot mount tmpfs",
                              {.apparmor_restricts = true, .apparmor_profile = "docker-default (enforce)"}),
              "apparmor=unconfined"));
    CHECK(has(explain_refusal("cannot mount proc", {.has_seccomp_filter = true, .proc_is_masked = true}),
              "are masked"));
    CHECK(has(explain_refusal("cannot create", {.has_seccomp_filter = true, .proc_is_masked = true}),
              "seccomp filter"));
    CHECK(has(explain_refusal("cannot create", {}), "the kernel's log"));
}
