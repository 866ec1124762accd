#include <agentbox/verify.hpp>

#include <algorithm>
#include <list>

#include <agentbox/error.hpp>

#include "base/launcher/helper_process.hpp"
#include "features/audit/record.hpp"
#include "features/audit/writer.hpp"
#include "model/policy/narrowing.hpp"
#include "tools/verify/components.hpp"
#include "tools/verify/prober.hpp"

namespace agentbox {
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
    auto found = verification::run_probes(in_a_cell, walls, options, launcher::helper_folder() / "probes");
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
