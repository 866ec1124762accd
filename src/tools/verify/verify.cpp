#include <algorithm>
#include <list>

#include <agentbox/error.hpp>
#include <agentbox/verify.hpp>

#include "base/launcher/helper_process.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/audit/record.hpp"
#include "features/audit/writer.hpp"
#include "model/policy/narrowing.hpp"
#include "tools/verify/components.hpp"
#include "tools/verify/prober.hpp"

// A Verification as a table, as JSON and as JUnit XML.
namespace agentbox {
namespace {

using Status = Probe::Status;

auto count(const std::vector<Probe>& probes, Status status) {
    return std::ranges::count(probes, status, &Probe::status);
}

std::string describe(const Component& component) {
    const auto& age = component.age_days;
    return sys::format("{}, {}", component.version, age ? sys::format("{} days old", *age) : "age unknown");
}

}  // namespace

std::string_view to_string(Status status) {
    if (status == Status::passed) return "passed";
    return status == Status::failed ? "failed" : "skipped";
}

bool Verification::ok() const {
    return count(probes, Status::failed) == 0;
}

std::string Verification::to_text() const {
    std::string text;
    std::string_view last_group;
    for (const auto& [group, name, promise, status, detail] : probes) {
        if (std::exchange(last_group, group) != group) text += group + "\n";
        text += sys::format("  {:<8}{:<34}{}{}\n", status == Status::failed ? "FAILED" : to_string(status),
                            name, promise, status == Status::passed ? "" : ": " + detail);
    }
    text += "versions\n";
    for (const auto& component : components)
        text += sys::format("  {:<12}{}\n", printable(component.name), describe(component));
    text += sys::format("{} passed, {} failed, {} skipped, at the {} level with {} limits",
                        count(probes, Status::passed), count(probes, Status::failed),
                        count(probes, Status::skipped), to_string(enforced.isolation), enforced.limits);
    if (!enforced.unenforced.empty())
        text += sys::format("; this host does not hold {}", sys::joined(enforced.unenforced, ", "));
    return text + "\n";
}

std::string Verification::to_json() const {
    using audit::Json;
    Json document{{"ok", ok()},
                  {"probes", Json::array()},
                  {"components", Json::array()},
                  {"enforced", Json::parse(Result{.enforced = enforced}.to_json())["enforced"]}};
    for (const auto& [group, name, promise, status, detail] : probes) {
        document["probes"].push_back({{"group", group},
                                      {"name", name},
                                      {"promise", promise},
                                      {"status", to_string(status)},
                                      {"detail", detail}});
    }
    for (const auto& [name, version, age] : components)
        document["components"].push_back(
            {{"name", name}, {"version", version}, {"age_days", age ? Json(*age) : Json{}}});
    return audit::dump(document);
}

std::string Verification::to_junit() const {
    using sys::escape_markup;
    std::string xml = sys::format(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
        "<testsuite name=\"agentbox verify\" tests=\"{}\" failures=\"{}\" errors=\"0\" "
        "skipped=\"{}\">\n<properties>\n",
        probes.size(), count(probes, Status::failed), count(probes, Status::skipped));
    for (const auto& component : components) {
        xml += sys::format("<property name=\"{}\" value=\"{}\"/>\n", escape_markup(component.name),
                           escape_markup(describe(component)));
    }
    xml += "</properties>\n";
    for (const auto& [group, name, promise, status, detail] : probes) {
        xml += sys::format(R"(<testcase classname="agentbox.{}" name="{}">)", escape_markup(group),
                           escape_markup(name));
        if (status != Status::passed) {
            xml += sys::format(R"(<{} message="{}"/>)", status == Status::failed ? "failure" : "skipped",
                               escape_markup(sys::format("{}: {}", promise, detail)));
        }
        xml += "</testcase>\n";
    }
    return xml + "</testsuite>\n</testsuites>\n";
}

namespace {

/// A Sandbox for each policy that the probes ask for. None records anything, so no probe is an incident.
class Sandboxes {
public:
    explicit Sandboxes(const Options& options)
        : options_{.preload = options.preload,
                   .python = options.python,
                   .spare_cells = 0,
                   .on_warning = options.on_warning,
                   .secrets = options.secrets} {}

    Sandbox& under(const Policy& policy) {
        for (auto& box : boxes_) {
            if (box.policy() == policy) return box;
        }
        return boxes_.emplace_back(policy, options_);
    }

private:
    Options options_;
    std::list<Sandbox> boxes_;
};

}  // namespace

Verification verify(const Policy& policy, const Options& options) try {
    policy.validate();
    if (std::ranges::count(policy::for_risk(policy).isolation, Isolation::remote) > 0)
        throw PolicyError{R"(isolation = "remote": its probes aim at this host; run verify on the server)"};
    std::optional<audit::Writer> log;
    if (!options.audit_log.path.empty()) log.emplace(options.audit_log);

    const Policy walls = policy::walls_only(policy);
    Sandboxes boxes{options};
    const auto in_a_cell = [&](const Policy& own, Job job, const std::stop_token& stop) {
        return boxes.under(own).run(std::move(job), stop);
    };
    auto found = verification::run_probes(in_a_cell, walls, verification::grants_of(walls), options,
                                          launcher::helper_folder() / "probes");
    found.components = verification::find_components(walls, found.enforced.isolation, options);
    if (log) {
        auto fields = audit::Json::parse(found.to_json());
        fields.update(audit::policy_fields(policy, options.audit_log.content));
        log->append("boundary_test", audit::dump(fields));
    }
    return found;
} catch (const std::system_error& error) {
    throw HostError{error.what()};
}

}  // namespace agentbox
