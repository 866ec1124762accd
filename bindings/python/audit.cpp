// The audit log and the boundary test. What these find goes to Python as JSON, with its text form.

#include "convert.hpp"

namespace agentbox {
namespace {

using Texts = std::vector<std::string>;
using TrustFields = std::tuple<Texts, Texts, std::string, std::string>;

audit::Trust to_trust(const TrustFields& fields) {
    const auto& [keys, reviewer_keys, head, after] = fields;
    return {{keys.begin(), keys.end()}, {reviewer_keys.begin(), reviewer_keys.end()}, head, after};
}

using FilterFields = std::array<std::string, 9>;

audit::Filter to_filter(const FilterFields& fields) {
    const auto& [call, agent, tenant, task, type, outcome, severity, since, until] = fields;
    return {call, agent, tenant, task, type, outcome, severity, since, until};
}

Texts records(const std::string& log, const FilterFields& wanted) {
    Texts found;
    audit::show(log, to_filter(wanted), audit::Style::json,
                [&](std::string_view record) { found.emplace_back(record); });
    return found;
}

py::tuple replay(const std::string& log, const std::string& call, const std::string& ceiling,
                 const std::string& python) {
    auto done = [&] {
        const GilReleased released;
        return audit::replay(log, call, Policy::from_json(ceiling), {.python = python});
    }();
    const auto json = done.to_json();
    const auto text = done.to_text();
    return py::make_tuple(json, text, to_python(std::move(done.result)));
}

}  // namespace

AuditLog to_audit_log(const AuditLogFields& fields) {
    const auto& [path, key, only_hashes, rotate_at] = fields;
    try {
        return {path, key, only_hashes ? AuditLog::Content::hashes : AuditLog::Content::full,
                parse_size(rotate_at)};
    } catch (const PolicyError& error) {
        throw PolicyError{std::string{"rotate_at: "} + error.what()};
    }
}

void bind_audit(py::module_& module) {
    const auto define = [&](const char* name, auto function) {
        module.def(name, function, py::call_guard<GilReleased>());
    };
    using Text = const std::string&;
    using Log = const AuditLogFields&;
    define("verify", [](Text policy, Text python, const Texts& preload, Log log) {
        const auto found = verify(Policy::from_json(policy),
                                  {.preload = preload, .python = python, .audit_log = to_audit_log(log)});
        return std::tuple{found.to_json(), found.to_text(), found.to_junit()};
    });
    define("verify_log", [](Text log, const TrustFields& trust) {
        const auto found = audit::verify(log, to_trust(trust));
        return std::pair{found.to_json(), found.to_text()};
    });
    define("records", records);
    define("learn", [](Text log, Text policy, const FilterFields& wanted) {
        return audit::learn(log, Policy::from_json(policy), to_filter(wanted)).to_json();
    });
    module.def("replay", replay);
    define("review_policy", [](Log log, Text by, Text policy, Text note) {
        return audit::review_policy(to_audit_log(log), Policy::from_json(policy), by, note);
    });
    define("record_finding", [](Log log, Text by, Text finding, Text fix) {
        return audit::record_finding(to_audit_log(log), finding, by, fix);
    });
    define("respond", [](Log log, Text incident, Text by, Text action) {
        return audit::respond(to_audit_log(log), incident, by, action);
    });
    define("report", [](Text log, const Texts& declared, const TrustFields& trust) {
        std::vector<Policy> policies;
        for (const auto& policy : declared) policies.push_back(Policy::from_json(policy));
        return audit::report(log, policies, to_trust(trust));
    });
}

}  // namespace agentbox
