#include "host/admission/admission.hpp"

#include <algorithm>
#include <utility>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "features/scan/judge.hpp"
#include "model/job/checks.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/narrowing.hpp"

namespace agentbox::host {

ToolRegistry::~ToolRegistry() {
    for (const Node* node = newest_; node != nullptr;) delete std::exchange(node, node->older);
}

void ToolRegistry::set(const std::string& name, std::optional<Manifest> manifest) {
    if (const Node* known = find(name); known != nullptr && known->manifest == manifest) return;
    auto* node = new Node{name, std::move(manifest), newest_};
    while (!newest_.compare_exchange_weak(node->older, node)) {
    }
}

const Manifest& ToolRegistry::at(const std::string& name) const {
    if (const Node* known = find(name); known != nullptr) {
        if (const auto& manifest = known->manifest) return *manifest;
    }
    // A model may have chosen the name and may see the error, so the error lists no other tools.
    throw PolicyError{sys::format("tool: {} is not registered, so it gets nothing", sys::quoted(name))};
}

const ToolRegistry::Node* ToolRegistry::find(const std::string& name) const {
    const Node* node = newest_;
    while (node != nullptr && node->name != name) node = node->older;
    return node;
}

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
    if (!job.write.empty()) throw PolicyError{"write: a tool gets only the folders in its manifest"};
    if (!job.overlay.empty()) {
        const auto folder = sys::at_place(
            "overlay", [&] { return sys::resolve_existing(policy::parse_overlay(job.overlay).host); });
        if (std::ranges::count(granted.read, folder, &ReadPath::host) == 0)
            throw PolicyError{"overlay: for a tool, it must be one of the paths that its manifest gets"};
    }
    if (!job.argv.empty() && granted.execute != Execute::all &&
        std::ranges::count(granted.programs, job.argv.front()) == 0)
        throw PolicyError{sys::format("argv: {} is not among the programs that the tool gets",
                                      sys::quoted(job.argv.front()))};
}

}  // namespace

std::optional<Standing> Admission::standing_of(const Job& job) const {
    if (store_ == nullptr) return std::nullopt;
    jobs::check_names(job);
    if (job.agent.empty())
        throw PolicyError{"agent: the policy keeps each agent's standing, so a call must name one"};
    return store_->standing_of(agent_of(detail::names_of(job)));
}

std::shared_ptr<const Policy> Admission::policy_for(const Job& job, std::optional<Standing> standing) {
    const bool is_provisional = standing && standing != Standing::trusted;
    if (job.tool.empty() && !is_provisional && ceiling_.tenants.empty()) return nullptr;
    jobs::check_names(job);
    return derived_.get(job.tool.empty() ? nullptr : &tools_.at(job.tool), is_provisional,
                        ceiling_.tenants.empty() ? std::nullopt : std::optional{job.tenant});
}

void Admission::narrow_job(Job& job, const Policy& policy, std::optional<Standing> standing) const {
    if (!job.tool.empty()) check_for_tool(job, policy.filesystem);
    if (!job.write.empty() && standing == Standing::provisional)
        throw PolicyError{"write: a provisional agent may not change the host's folders; use overlay"};
    for (auto* timeout : {&job.timeout, &job.compile_timeout}) {
        if (*timeout && !job.tool.empty()) policy::lower(*timeout, policy.limits.timeout);
        if (*timeout && standing == Standing::provisional)
            policy::lower(*timeout, ceiling_.provisional.timeout);
    }
}

Screening Admission::screen(const Job& job, const Policy& policy, std::optional<Standing> standing) {
    Screening screening{.standing = standing};
    if (standing == Standing::quarantined) screening.refusal = quarantine_notice;
    if (policy.scan.mode == Scan::Mode::off && !options_.review) return screening;
    auto [report, credentials] = code_reader().read(job, policy);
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

scanning::CodeReader& Admission::code_reader() {
    const std::lock_guard lock{mutex_};
    if (is_closed_) sys::throw_closed();
    if (!code_reader_)
        code_reader_ = std::make_unique<scanning::CodeReader>(policy::for_risk(ceiling_), options_);
    return *code_reader_;
}

void Admission::close() {
    const std::lock_guard lock{mutex_};
    is_closed_ = true;
    if (code_reader_) code_reader_->close();
}

}  // namespace agentbox::host
