#include "tools/report/evidence.hpp"

#include <ctime>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/audit/integrity.hpp"

namespace agentbox::report {
namespace {

using audit::field;
using audit::list_at;
using audit::text_at;

constexpr std::size_t longest_text = 4096;

template <class Item>
void keep_latest(std::deque<Item>& items, Item item) {
    items.push_back(std::move(item));
    if (items.size() > Evidence::most_listed) items.pop_front();
}

std::optional<Minute> minute_of(const Json& record) {
    std::tm time{};
    if (::strptime(text_at(record, "time").c_str(), "%Y-%m-%dT%H:%M", &time) == nullptr) return std::nullopt;
    return std::chrono::floor<std::chrono::minutes>(
        std::chrono::sys_seconds{std::chrono::seconds{::timegm(&time)}});
}

void add_text(CallSummary& call, const char* name, std::string text) {
    if (text.size() > longest_text)
        text = sys::format("{}\n... and {} more bytes", text.substr(0, longest_text),
                           text.size() - longest_text);
    if (!text.empty()) call.texts.emplace_back(name, std::move(text));
}

class EvidenceCollector {
public:
    EvidenceCollector(Evidence& evidence, const audit::ChainChecker& checker)
        : found_{evidence}, checker_{checker} {}

    void add(const Json& record) {
        const auto type = text_at(record, "type");
        if (type == "start") add_start(record);
        if (type == "end") add_end(record);
        if (type == "incident") add_incident(record);
        if (type == "delivery") add_delivery(record);
        if (type == "response") add_response(record);
        if (type == "standing") ++found_.standings[text_at(record, "standing")];
        if (type == "finding") keep_latest(found_.findings, statement(record));
        if (type == "review") {
            keep_latest(found_.reviews, statement(record));
            if (checker_.is_reviewers(found_.reviews.back().key)) policy_of(record).is_reviewed = true;
        }
        if (type == "boundary_test") keep_latest(found_.tests, policy_of(record).latest_test = record);
    }

    void finish() {
        for (auto& [id, call] : running_) keep_latest(found_.calls, std::move(call));
        // A declaration, review or test of a ceiling also covers the policies narrowed from it.
        for (auto& [hash, use] : found_.policies) {
            if (use.ceilings.size() != 1 || !found_.policies.contains(*use.ceilings.begin())) continue;
            const PolicyUse& ceiling = found_.policies.at(*use.ceilings.begin());
            use.is_declared = use.is_declared || ceiling.is_declared;
            use.is_reviewed = use.is_reviewed || ceiling.is_reviewed;
            if (use.latest_test.is_null()) use.latest_test = ceiling.latest_test;
        }
    }

private:
    [[nodiscard]] Statement statement(const Json& record) const {
        const auto key = text_at(record, "key");
        return {record, key, checker_.knows(key)};
    }

    PolicyUse& policy_of(const Json& record) {
        PolicyUse& use = found_.policies[text_at(record, "policy_hash")];
        if (use.document.is_null()) use.document = field(record, "policy");
        return use;
    }

    void count(const Json& record, std::uint64_t Counts::* what) {
        ++(found_.total.*what);
        if (const auto minute = minute_of(record)) ++(found_.by_minute[*minute].*what);
    }

    void add_start(const Json& record) {
        count(record, &Counts::calls);
        CallSummary call{text_at(record, "call_id"), text_at(record, "time")};
        PolicyUse& use = policy_of(record);
        if (use.calls++ == 0) {
            use.first = call.time;
            use.document = field(record, "policy");
        }
        use.last = call.time;
        if (use.ceilings.size() < 2) use.ceilings.insert(text_at(record, "ceiling_hash"));
        found_.provisional += text_at(record, "standing") == "provisional" ? 1 : 0;
        if (use.hosts.size() < Evidence::most_listed) use.hosts.insert(text_at(record, "host"));
        if (!list_at(record, "read").empty() || !list_at(record, "write").empty() ||
            record.contains("overlay") || !field(record, "timeout").is_null())
            ++use.widened;

        for (const char* key : {"agent", "tenant", "task"}) {
            if (const auto name = text_at(record, key); !name.empty())
                call.names += sys::format("{}{} {}", call.names.empty() ? "" : ", ", key, name);
        }
        add_text(call, "Code", audit::describe_code(record));
        add_text(call, "Input", audit::describe_blob(field(record, "input")));
        running_[call.id] = call;
    }

    void add_end(const Json& record) {
        const auto outcome = text_at(record, "outcome");
        ++found_.outcomes[outcome];
        if (record.contains("scan")) ++found_.scanned;
        if (outcome == "blocked" && !list_at(field(record, "scan"), "findings").empty())
            ++found_.blocked_by_scan;
        for (const auto& violation : list_at(record, "violations")) {
            if (text_at(violation, "severity") != "low")
                found_.blocked[text_at(violation, "kind")] +=
                    sys::leading_number(text_at(violation, "count")).value_or(1);
        }
        if (const Json& enforced = field(record, "enforced"); !text_at(enforced, "limits").empty()) {
            ++found_.ran;
            const auto level = text_at(
                enforced, text_at(enforced, "isolation") == "remote" ? "remote_isolation" : "isolation");
            found_.without_namespaces += level == "process" ? 1 : 0;
            found_.on_own_kernel += level == "gvisor" || text_at(enforced, "accelerator") == "kvm" ? 1 : 0;
            found_.unobserved += field(enforced, "observed") == true ? 0 : 1;
            found_.without_cgroup += text_at(enforced, "limits") == "rlimit" ? 1 : 0;
            found_.as_root += field(enforced, "root") == true ? 1 : 0;
            found_.on_writable_root += field(enforced, "writable_root") == true ? 1 : 0;
            found_.writing_to_host += list_at(enforced, "write").empty() ? 0 : 1;
            found_.warm += field(enforced, "warm") == true ? 1 : 0;
        }
        auto node = running_.extract(text_at(record, "call_id"));
        if (!node) return;
        CallSummary& call = node.mapped();
        call.outcome = sys::trim(
            sys::format("{} {}{}", outcome, text_at(record, "exit_code"), text_at(record, "signal")));
        add_text(call, "Standard output", audit::describe_blob(field(record, "stdout")));
        add_text(call, "Standard error", audit::describe_blob(field(record, "stderr")));
        for (auto& incident : found_.incidents) {
            if (incident.call.id == call.id) incident.call = call;
        }
        keep_latest(found_.calls, std::move(call));
    }

    void add_incident(const Json& record) {
        count(record, &Counts::incidents);
        const auto call = text_at(record, "call_id");
        found_.unanswered[call].insert(text_at(record, "incident"));
        keep_latest(found_.incidents,
                    {record, running_.contains(call) ? running_.at(call) : CallSummary{call}});
    }

    void add_delivery(const Json& record) {
        const bool arrived = field(record, "delivered") == true;
        ++(arrived ? found_.delivered : found_.undelivered);
        for (auto& incident : found_.incidents) {
            if (field(incident.record, "incident") != field(record, "incident")) continue;
            incident.deliveries.push_back(sys::format("{}: {}", text_at(record, "to"),
                                                      arrived ? "delivered" : text_at(record, "error")));
        }
    }

    void add_response(const Json& record) {
        const auto subject = text_at(record, "incident");
        found_.unanswered.erase(subject);
        if (const auto call = found_.unanswered.find(text_at(record, "call_id"));
            call != found_.unanswered.end())
            call->second.erase(subject);
        for (auto& incident : found_.incidents) {
            if (incident.call.id == subject || text_at(incident.record, "incident") == subject)
                incident.responses.push_back(statement(record));
        }
    }

    Evidence& found_;
    const audit::ChainChecker& checker_;
    std::map<std::string, CallSummary> running_;
};

}  // namespace

std::uint64_t Evidence::count_unanswered() const {
    std::uint64_t count = 0;
    for (const auto& [call, ids] : unanswered) count += ids.size();
    return count;
}

Evidence collect_evidence(const std::filesystem::path& log, const std::vector<Policy>& declared,
                          const audit::Trust& trust) {
    Evidence evidence{.has_keys = !trust.keys.empty(), .has_declared = !declared.empty()};
    for (const auto& policy : declared) {
        const auto fields = audit::policy_fields(policy, AuditLog::Content::hashes);
        evidence.policies[text_at(fields, "policy_hash")] = {field(fields, "policy"), true};
    }
    audit::ChainChecker checker{trust};
    EvidenceCollector collector{evidence, checker};
    const auto end = audit::read_log(log, [&](const audit::Line& line) {
        if (checker.check(line)) collector.add(line.record);
    });
    collector.finish();
    evidence.integrity = checker.finish(end);
    return evidence;
}

}  // namespace agentbox::report
