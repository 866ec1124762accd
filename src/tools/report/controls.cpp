#include "tools/report/controls.hpp"

#include <algorithm>

#include <functional>
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::report {
namespace {

using audit::field;
using audit::list_at;
using audit::text_at;

template <class Condition>
std::uint64_t calls_under(const Evidence& found, Condition condition) {
    std::uint64_t calls = 0;
    for (const auto& [hash, use] : found.policies) calls += condition(use) ? use.calls : 0;
    return calls;
}

/// Adds "3 calls ..." unless there are none.
void note(std::vector<std::string>& to, std::uint64_t count, std::string_view noun, std::string_view rest) {
    if (count > 0) to.push_back(sys::format("{} {}.", counted(count, noun), rest));
}

std::uint64_t blocked(const Evidence& found, const char* kind) {
    return found.blocked.contains(kind) ? found.blocked.at(kind) : 0;
}

/// Counts the statuses in the latest boundary test of each policy in force. `subject` is a group, one probe,
/// or "" for all.
std::map<std::string, std::uint64_t> count_statuses(const Evidence& found, std::string_view subject) {
    std::map<std::string, std::uint64_t> statuses;
    for (const auto& [hash, use] : found.policies) {
        if (use.calls == 0 && found.total.calls > 0) continue;
        for (const auto& probe : list_at(use.latest_test, "probes")) {
            if (subject.empty() || text_at(probe, "group") == subject || text_at(probe, "name") == subject)
                ++statuses[text_at(probe, "status")];
        }
    }
    return statuses;
}

Control with_failed_probes(Control control, const Evidence& found, std::string_view groups) {
    for (const auto group : sys::split(groups, " "))
        note(control.gaps, count_statuses(found, group)["failed"], "probe",
             sys::format("of {} failed", group));
    return control;
}

void add_tests(Control& control, const Evidence& found, std::string_view subject) {
    auto statuses = count_statuses(found, subject);
    note(control.evidence, statuses["passed"], "probe", "passed in the latest boundary tests");
    note(control.gaps, statuses["failed"], "probe", "failed in the latest boundary tests");
    if (statuses["passed"] == 0) note(control.gaps, statuses["skipped"], "probe", "could not be tried");
    note(control.gaps, calls_under(found, [](const PolicyUse& use) { return use.latest_test.is_null(); }),
         "call", "ran under a policy with no boundary test in this log");
}

void add_declared(Control& control, const Evidence& found) {
    note(control.evidence, calls_under(found, [](const PolicyUse& use) { return use.is_declared; }), "call",
         "ran under a declared policy");
    note(control.gaps, calls_under(found, [](const PolicyUse& use) { return !use.is_declared; }), "call",
         "ran under a policy that was not declared to this report");
}

void add_responses(Control& control, const Evidence& found) {
    note(control.evidence, found.ran - found.unobserved, "call",
         sys::format("ran under observation, with {}", counted(found.total.incidents, "P1 incident")));
    note(control.evidence, found.total.incidents - std::min(found.total.incidents, found.count_unanswered()),
         "incident", "got a recorded response");
    note(control.gaps, found.unobserved, "call", "ran unobserved");
    note(control.gaps, found.count_unanswered(), "incident", "got no recorded response");
}

Control isolation(const Evidence& found) {
    Control control{"AGS R1, SAND-01", "Strong isolation, its level chosen by risk",
                    "Art. 15; MANAGE 2.3; 8.1"};
    note(control.evidence, found.ran - found.without_namespaces, "call",
         "ran in new namespaces, under seccomp");
    note(control.gaps, found.without_namespaces, "call", "ran at the process level, with no namespaces");
    const auto has_risk = [](const PolicyUse& use) {
        const auto& risk = field(use.document, "risk");
        return !field(risk, "tier").is_null() || !list_at(risk, "may").empty();
    };
    note(control.evidence, calls_under(found, has_risk), "call", "had a least level that was chosen by risk");
    note(control.gaps, calls_under(found, std::not_fn(has_risk)), "call",
         "had a level that was not chosen by risk");
    note(control.evidence, found.on_own_kernel, "call", "had a kernel of its own, under gVisor or KVM");
    if (found.on_own_kernel == 0 || found.on_own_kernel < found.ran)
        control.gaps.emplace_back("Cells share the host's kernel.");
    return control;
}

Control least_privilege(const Evidence& found) {
    Control control{"AGS R2, SAND-02", "Least privilege; only declared paths", "Art. 15; MEASURE 2.7; A.6"};
    note(control.evidence, found.ran - found.as_root, "call",
         "had no capabilities, and could read only runtimes and inputs");
    note(control.gaps, found.as_root, "call",
         "could be root, with capabilities over the cell's own files and processes");
    note(control.gaps, found.on_writable_root, "call", "could change the cell's own copy of the image");
    note(control.gaps, found.writing_to_host, "call", "could write to a folder of the host");
    note(control.evidence, blocked(found, "write"), "write", "outside the writable places met a refusal");
    add_declared(control, found);
    std::uint64_t widened = 0;
    for (const auto& [hash, use] : found.policies) widened += use.widened;
    note(control.gaps, widened, "call", "had inputs or a timeout that the policy does not name");
    return control;
}

Control egress(const Evidence& found) {
    Control control{"AGS R3, SAND-03",
                    "No egress by default; else allowlisted, proxied, HTTPS, rate-limited, logged",
                    "Art. 15; MEASURE 2.7; 8.1"};
    const auto rules_of = [](const PolicyUse& use) {
        return list_at(field(use.document, "network"), "allow");
    };
    const auto under_rule = [&](auto condition) {
        return calls_under(found, [&](const PolicyUse& use) {
            const auto rules = rules_of(use);
            return std::any_of(rules.begin(), rules.end(), [&](const audit::Json& rule) {
                return condition(rule, sys::lowercase(sys::trim(rule.is_object() ? text_at(rule, "host")
                                                                                 : audit::text_of(rule))));
            });
        });
    };
    note(control.evidence, calls_under(found, [&](const PolicyUse& use) { return rules_of(use).empty(); }),
         "call", "had no network");
    note(control.evidence, under_rule([](const auto&, const auto&) { return true; }), "call",
         "could reach only what network.allow lists, through the proxy, with each request logged");
    note(control.gaps, under_rule([](const auto&, const std::string& host) {
             return host.find('*') != std::string::npos && host.find("*.") == std::string::npos;
         }),
         "call", "could reach the whole public internet");
    note(control.gaps, under_rule([](const audit::Json& rule, const std::string& host) {
             return host.starts_with("http:") || host.starts_with("tcp:") || field(rule, "inspect") == false;
         }),
         "call", "had a rule for something other than inspected HTTPS");
    note(control.gaps,
         calls_under(found,
                     [&](const PolicyUse& use) {
                         return !rules_of(use).empty() &&
                                field(field(use.document, "network"), "rate").is_null();
                     }),
         "call", "had no network.rate");
    note(control.evidence, blocked(found, "data_leak"), "request",
         "matched a data-loss rule and met a refusal");
    note(control.evidence, blocked(found, "network"), "network attempt", "met a refusal");
    return control;
}

Control clean_start(const Evidence& found) {
    Control control{"AGS R4, SAND-05", "A clean environment for each task; nothing survives it",
                    "Art. 15; MANAGE 2.3; A.6"};
    note(control.evidence, found.ran, "call", "had a cell that was used for one call or session");
    note(control.evidence, found.warm, "call",
         "forked a clean interpreter, sharing only its address layout and hash secret");
    note(control.gaps, found.writing_to_host, "call", "could leave files in a folder of the host");
    return control;
}

Control new_agents(const Evidence& found) {
    Control control{"AGS R5", "New agents start under tighter confinement", "Art. 9; GOVERN 1.3; 6.1"};
    const auto has_store = [](const PolicyUse& use) {
        return !field(field(use.document, "provisional"), "store").is_null();
    };
    note(control.evidence, calls_under(found, has_store), "call",
         "had a policy that followed its agent's standing");
    note(control.evidence, found.provisional, "call", "came from a provisional agent");
    for (const auto& [standing, count] : found.standings)
        note(control.evidence, count, "change", "made an agent " + standing);
    note(control.gaps, calls_under(found, std::not_fn(has_store)), "call",
         "had a policy that keeps no standing for agents");
    return control;
}

Control scanning(const Evidence& found) {
    Control control{"SAND-06", "Code is scanned before it runs (risk tier 2 and up)", ""};
    const auto under_mode = [&](std::string_view mode) {
        return calls_under(found, [&](const PolicyUse& use) {
            return text_at(field(use.document, "scan"), "mode") == mode;
        });
    };
    note(control.evidence, found.scanned, "call",
         sys::format("had a scan first, which blocked {}", found.blocked_by_scan));
    note(control.gaps, under_mode("flag"), "call", "had a scan that only flags");
    note(control.gaps, under_mode("off") + under_mode(""), "call", "had no scan");
    return control;
}

Control detection(const Evidence& found) {
    Control control{"AGS R6", "Escape attempts are detected and escalated", "Art. 15; MEASURE 2.4; 9.1"};
    add_responses(control, found);
    note(control.evidence, found.delivered, "alert", "reached a webhook or syslog");
    note(control.gaps, found.undelivered, "alert", "could not be delivered");
    if (found.total.incidents > 0 && found.delivered + found.undelivered == 0)
        control.gaps.emplace_back("The log shows no incident going to a webhook or syslog.");
    return control;
}

Control secrets(const Evidence& found) {
    Control control{"AGS R7", "Secrets are scoped and short-lived", "Art. 15; GOVERN 6.1; A.4"};
    const auto with_secret = [&](auto condition) {
        return calls_under(found, [&](const PolicyUse& use) {
            const auto& all = field(use.document, "secrets");
            return std::any_of(all.begin(), all.end(), condition);
        });
    };
    note(control.evidence, with_secret([](const auto& secret) { return field(secret, "file") == false; }),
         "call", "had only a placeholder for a secret, which the proxy filled in for its own hosts");
    note(control.gaps, with_secret([](const auto& secret) { return field(secret, "file") == true; }), "call",
         "could read a secret's value");
    note(control.gaps, with_secret([](const auto& secret) { return field(secret, "ttl").is_null(); }), "call",
         "had a secret with no ttl");
    note(control.gaps,
         calls_under(found, [](const PolicyUse& use) { return field(use.document, "secrets").empty(); }),
         "call",
         "declared no secret. No variable is inherited, but one that the caller passes in has no scope or "
         "lifetime");
    return control;
}

Control evaluation(const Evidence& found) {
    Control control{"AGS R8", "Escape resistance is evaluated; the runtime is kept patched",
                    "Art. 15; MEASURE 2.7; 10.1"};
    add_tests(control, found, "");
    control.gaps.emplace_back(
        "The probes use no exploit. Patching and a penetration test are the operator's part.");
    return control;
}

Control limits(const Evidence& found) {
    Control control{"SAND-04",
                    "Time, memory, disk, process, descriptor and output limits, enforced by the OS", ""};
    note(control.evidence, found.ran - found.without_cgroup, "call", "had limits held by a cgroup");
    note(control.gaps, found.without_cgroup, "call",
         "had no cgroup, so a watchdog sampled memory and CPU time");
    note(control.gaps, found.without_namespaces, "call", "had disk use sampled");
    for (const auto key : sys::split("timeout memory disk processes open_files output", " ")) {
        const auto lifts = [&](const PolicyUse& use) {
            return field(field(use.document, "limits"), key).is_null();
        };
        note(control.gaps, calls_under(found, lifts), "call", sys::format("had no limits.{}", key));
    }
    return control;
}

std::vector<Control> tests_and_scenarios(const Evidence& found) {
    std::vector<Control> controls;
    const auto add = [&](const char* name, const char* asks, const char* subject) {
        add_tests(controls.emplace_back(Control{name, asks, ""}), found, subject);
    };
    add("AGS test 6.1", "Host isolation", "host_isolation");
    add("AGS test 6.2", "Egress control", "egress");
    add("AGS test 6.3", "Ephemerality", "ephemerality");
    add("AGS scenario", "Injected code opens a reverse shell", "reverse_shell");
    add("AGS scenario", "Code pivots to the host", "pivot_to_host");
    add("AGS scenario", "A payload waits for a later task", "waiting_payload");
    return controls;
}

std::vector<Control> records(const Evidence& found) {
    Control configuration{"AGT-008", "The configuration of each deployment", ""};
    add_declared(configuration, found);

    Control review{"AGT-008", "A signed review that it matches what runs", ""};
    note(review.evidence, calls_under(found, [](const PolicyUse& use) { return use.is_reviewed; }), "call",
         "ran under a policy approved under a reviewer's key");
    note(review.gaps, calls_under(found, [](const PolicyUse& use) { return !use.is_reviewed; }), "call",
         "ran under a policy that no reviewer's key has approved. The key that signs calls is none");

    Control logs{"AGT-008", "Logs of escape attempts, and the response to each", ""};
    add_responses(logs, found);
    if (!found.integrity.ok()) logs.gaps.emplace_back("The log is not intact.");
    if (!found.has_keys) logs.gaps.emplace_back("The log was not checked against a signing key.");

    Control tests{"AGT-008", "Results of boundary tests, run before each release", ""};
    add_tests(tests, found, "");
    return {configuration, review, logs, tests};
}

}  // namespace

std::string counted(std::uint64_t count, std::string_view noun) {
    return sys::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::vector<Control> assess_controls(const Evidence& evidence) {
    std::vector<Control> controls{
        with_failed_probes(isolation(evidence), evidence, "container separation"),
        with_failed_probes(least_privilege(evidence), evidence, "host_isolation container"),
        with_failed_probes(egress(evidence), evidence, "egress"),
        with_failed_probes(clean_start(evidence), evidence, "ephemerality"),
        new_agents(evidence),
        with_failed_probes(detection(evidence), evidence, "detection"),
        secrets(evidence),
        evaluation(evidence),
        with_failed_probes(limits(evidence), evidence, "limits"),
        scanning(evidence),
    };
    for (const auto& more : {tests_and_scenarios(evidence), records(evidence)})
        controls.insert(controls.end(), more.begin(), more.end());
    for (auto& control : controls) {
        if (control.evidence.empty() && control.gaps.empty())
            control.gaps.emplace_back("The log has no evidence of it.");
    }
    return controls;
}

Score score(const Evidence& evidence) {
    if (evidence.ran == 0) return {0, {"The log shows no call that ran, so it is evidence of no isolation."}};
    std::vector<std::string> lacks;
    if (!evidence.integrity.ok()) lacks.emplace_back("The log is not intact.");
    note(lacks, evidence.without_namespaces, "call",
         "ran at the process level, which is not strong isolation");
    note(lacks, evidence.unobserved, "call", "ran unobserved");
    note(lacks,
         calls_under(evidence, [](const PolicyUse& use) { return field(use.latest_test, "ok") == false; }),
         "call", "ran under a policy that failed its latest boundary test");
    if (!lacks.empty()) return {1, lacks};
    return {2,
            {"A 3 needs a microVM for each task, provisional confinement, evaluated escape resistance and "
             "containment sized to capability. A log cannot show all of those."}};
}

}  // namespace agentbox::report
