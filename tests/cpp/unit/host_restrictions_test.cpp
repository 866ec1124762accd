#include "host/local/host_restrictions.hpp"

#include "catch.hpp"

using agentbox::host::explain_refusal;

TEST_CASE("a refusal gets the fix for the host's own obstacle") {
    CHECK(has(explain_refusal("cannot set uid_map", {.apparmor_restricts = true}),
              "doctor --apparmor-profile"));
    CHECK(has(explain_refusal("cannot mount tmpfs",
                              {.apparmor_profile = "docker-default (enforce)", .is_in_container = true}),
              "apparmor=unconfined"));
    CHECK(has(explain_refusal("cannot mount proc", {.has_seccomp_filter = true, .proc_is_masked = true}),
              "are masked"));
    CHECK(has(explain_refusal("cannot create", {.has_seccomp_filter = true, .proc_is_masked = true}),
              "seccomp filter"));
    CHECK(has(explain_refusal("cannot create", {}), "the kernel's log"));
}

TEST_CASE("in a container, the fix is one that its host can apply") {
    for (const char* profile : {"docker-default (enforce)", "unconfined"}) {
        const auto fix = explain_refusal(
            "cannot set uid_map",
            {.apparmor_restricts = true, .apparmor_profile = profile, .is_in_container = true});
        CHECK(has(fix, "On that host, run:"));
        CHECK(has(fix, "apparmor=agentbox-container"));
        CHECK_FALSE(has(fix, "apparmor=unconfined"));
        CHECK_FALSE(has(fix, "doctor --apparmor-profile"));
    }
    CHECK(has(explain_refusal("cannot create", {.user_namespaces_off = true, .is_in_container = true}),
              "on the container's host"));
}
