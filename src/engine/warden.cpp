#include "engine/warden.hpp"

#include <algorithm>

#include "engine/job_checks.hpp"
#include "engine/levels.hpp"
#include "grants/narrowing.hpp"
#include "policy/checks.hpp"
#include "policy/wording.hpp"
#include "scan/judge.hpp"
#include "sys/format.hpp"

namespace agentbox::engine {
namespace {

constexpr std::size_t most_explained = 10;

std::string with_findings(std::string refusal, const ScanReport& report, bool with_flags) {
    std::size_t listed = 0;
    for (const auto& finding : report.findings) {
        if ((with_flags || finding.action == Finding::Action::block) && ++listed <= most_explained)
            refusal += "\n  " + scanning::describe(finding);
    }
    return listed > most_explained ? refusal + sys::format("\n  and {} more", listed - most_explained)
                                   : refusal;
}

void check_for_tool(const Job& job, const Filesystem& granted) {
    if (!job.read.empty()) throw PolicyError{"read: a tool gets only the paths in its manifest"};
    if (!job.overlay.empty()) {
        const auto folder = policy::at_place(
            "overlay", [&] { return policy::resolve_existing(ReadPath{job.overlay, "/"}.host); });
        if (std::ranges::count(granted.read, folder, &ReadPath::host) == 0)
            throw PolicyError{"overlay: for a tool, it must be one of the paths that its manifest gets"};
    }
    if (!job.argv.empty() && granted.execute != Execute::all &&
        std::ranges::count(granted.programs, job.argv.front()) == 0)
        throw PolicyError{sys::format("argv: {} is not among the programs that the tool gets",
                                      policy::quoted(job.argv.front()))};
}

}  // namespace

std::optional<Standing> Warden::standing_of(const Job& job) const {
    if (store_ == nullptr) return std::nullopt;
    check_names(job);
    if (job.agent.empty())
        throw PolicyError{"agent: the policy keeps each agent's standing, so a call must name one"};
    return store_->standing_of({job.agent, job.agent_version, job.tenant});
}

std::optional<Policy> Warden::policy_for(const Job& job, std::optional<Standing> standing) const {
    const bool is_provisional = standing && standing != Standing::trusted;
    if (job.tool.empty() && !is_provisional && ceiling_.tenants.empty()) return std::nullopt;
    check_names(job);
    return grants::derive(ceiling_, job.tool.empty() ? nullptr : &manifests_.at(job.tool), is_provisional,
                          ceiling_.tenants.empty() ? std::nullopt : std::optional{job.tenant})
        .policy;
}

void Warden::hold_within(Job& job, const Policy& policy, std::optional<Standing> standing) const {
    if (!job.tool.empty()) check_for_tool(job, policy.filesystem);
    for (auto* timeout : {&job.timeout, &job.compile_timeout}) {
        if (*timeout && !job.tool.empty()) grants::lower(*timeout, policy.limits.timeout);
        if (*timeout && standing == Standing::provisional)
            grants::lower(*timeout, ceiling_.provisional.timeout);
    }
}

Screening Warden::screen(const Job& job, const Policy& policy, std::optional<Standing> standing) {
    Screening screening{.standing = standing};
    if (standing == Standing::quarantined) screening.refusal = quarantine_notice;
    if (policy.scan.mode == Scan::Mode::off && !options_.review) return screening;
    auto [report, credentials] = reader().read(job, policy);
    screening.credentials = std::move(credentials);
    if (screening.refusal.empty() && policy.scan.mode == Scan::Mode::block && report.blocks())
        screening.refusal = with_findings("the scan blocked it", report, false);
    if (screening.refusal.empty() && options_.review && !report.findings.empty()) {
        report.approved = options_.review(job, report);
        if (report.approved == false)
            screening.refusal = with_findings("its review did not approve it", report, true);
    }
    screening.scan = std::move(report);
    return screening;
}

CodeReader& Warden::reader() {
    const std::lock_guard lock{mutex_};
    if (is_closed_) throw_closed();
    if (!reader_) reader_ = std::make_unique<CodeReader>(grants::for_risk(ceiling_), options_);
    return *reader_;
}

void Warden::close() {
    const std::lock_guard lock{mutex_};
    is_closed_ = true;
    if (reader_) reader_->close();
}

}  // namespace agentbox::engine
