#include <algorithm>

#include <agentbox/audit.hpp>
#include <agentbox/error.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/replacement_file.hpp"
#include "base/sys/text.hpp"
#include "features/audit/writer.hpp"
#include "tools/report/controls.hpp"
#include "tools/report/evidence.hpp"
#include "tools/report/html.hpp"

namespace agentbox::report {
namespace {

using std::chrono::minutes;

constexpr std::int64_t most_bars = 60;
constexpr std::int64_t fewest_bars = 12;

struct Axis {
    Minute start;
    minutes interval;
    std::vector<Counts> bars;

    [[nodiscard]] std::string label(std::size_t bar) const {
        const auto time = audit::timestamp(start + (interval * static_cast<std::int64_t>(bar)));
        return sys::replace_all(time.substr(0, time.rfind(':')), "T", " ");
    }

    [[nodiscard]] std::string interval_in_words() const {
        if (interval < std::chrono::hours{1}) return counted(interval.count(), "minute");
        return interval < std::chrono::days{1} ? counted(interval / std::chrono::hours{1}, "hour")
                                               : counted(interval / std::chrono::days{1}, "day");
    }
};

Axis axis_for(const std::map<Minute, Counts>& by_minute) {
    const Minute first = by_minute.begin()->first;
    const auto span = by_minute.rbegin()->first - first;
    minutes interval{1};
    for (const int round : {5, 15, 60, 360, 1440}) {
        if (span / interval >= most_bars) interval = minutes{round};
    }
    while (span / interval >= most_bars) interval *= 2;
    Axis axis{first - (first.time_since_epoch() % interval + interval) % interval, interval, {}};
    const auto needed = ((first + span - axis.start) / interval) + 1;
    axis.bars.resize(std::max(needed, fewest_bars));
    axis.start -= interval * (std::ssize(axis.bars) - needed);
    for (const auto& [minute, counts] : by_minute) {
        Counts& bar = axis.bars.at((minute - axis.start) / interval);
        bar.calls += counts.calls;
        bar.incidents += counts.incidents;
    }
    return axis;
}

Html bars(const Axis& axis, const char* noun, std::uint64_t Counts::* what) {
    const auto most = std::ranges::max(axis.bars, {}, what).*what;
    Html shapes;
    for (std::size_t at = 0; at < axis.bars.size(); ++at) {
        const auto count = axis.bars[at].*what;
        if (count == 0) continue;
        const auto height = std::max<std::uint64_t>(count * 100 / most, 2);
        shapes += Html::element(
            "rect", Html::element("title", sys::format("{}: {}", axis.label(at), counted(count, noun))),
            {{"x", sys::format("{}.1", at)},
             {"y", std::to_string(100 - height)},
             {"width", "0.8"},
             {"height", std::to_string(height)}});
    }
    const auto caption = sys::format("{}s: at most {} in {}", noun, most, axis.interval_in_words());
    return Html::element("figcaption", caption) +
           Html::element("svg", shapes,
                         {{"class", noun},
                          {"role", "img"},
                          {"aria-label", caption},
                          {"viewBox", sys::format("0 0 {} 100", axis.bars.size())},
                          {"preserveAspectRatio", "none"}});
}

/// Calls and incidents over time, as two bar charts on one axis.
Html chart(const std::map<Minute, Counts>& by_minute) {
    if (by_minute.empty()) return table({}, {}, "The log has no calls.");
    const Axis axis = axis_for(by_minute);
    const auto ends =
        Html::element("span", axis.label(0)) + Html::element("span", axis.label(axis.bars.size()) + " UTC");
    return Html::element("figure", bars(axis, "call", &Counts::calls) +
                                       bars(axis, "incident", &Counts::incidents) +
                                       Html::element("div", ends, {{"class", "axis"}}));
}

using audit::field;
using audit::list_at;
using audit::text_at;

Html code(std::string_view text) {
    return Html::element("code", text);
}

Html short_hash(std::string_view hash) {
    return Html::element("code", hash.substr(0, 12), {{"title", std::string{hash}}});
}

std::string to_the_second(const std::string& time) {
    return sys::replace_all(time.substr(0, time.find('.')), "T", " ");
}

std::string time_of(const Json& record) {
    return to_the_second(text_at(record, "time"));
}

Html verdict(bool is_good, const char* good, const char* bad) {
    return badge(is_good ? Tone::good : Tone::bad, is_good ? good : bad);
}

Html signature(const Statement& statement) {
    if (statement.key.empty()) return badge(Tone::middling, "not signed");
    const auto trust = statement.is_trusted ? badge(Tone::good, "signed")
                                            : badge(Tone::middling, "signed by a key that was not given");
    return trust + " " + short_hash(statement.key);
}

template <class Items, class ToRow>
std::vector<Row> newest_first(const Items& items, ToRow to_row) {
    std::vector<Row> rows;
    for (auto item = items.rbegin(); item != items.rend(); ++item) rows.push_back(to_row(*item));
    return rows;
}

Html of_how_many(std::size_t listed, std::uint64_t total) {
    return listed < total ? paragraph(sys::format("These are the latest {} of {}. audit show lists them all.",
                                                  listed, total))
                          : Html{};
}

Html summary(const Evidence& found) {
    const auto [value, reasons] = score(found);
    const auto tile = [](const Html& figure, const char* meaning) {
        return Html::element("div", Html::element("strong", figure) + meaning);
    };
    const auto tiles =
        tile(Html::element("span", std::to_string(value), {{"id", "score"}}) + " of 3", "AGS score") +
        tile(std::to_string(found.total.calls), "Calls") +
        tile(std::to_string(found.total.incidents), "P1 incidents") +
        tile(std::to_string(found.count_unanswered()), "With no response") +
        tile(verdict(found.integrity.ok(), "Intact", "Not intact"), "The log");
    return Html::element("div", tiles, {{"class", "tiles"}}) + paragraph("Why the score is no higher:") +
           list(reasons);
}

Html integrity(const Evidence& found) {
    const auto& [records, head, faults, notes] = found.integrity;
    return paragraph(counted(records, "record") + ", with the head " + code(head) +
                     ". Keep the head somewhere else.") +
           Html::element("div", list(faults), {{"class", "bad"}}) + list(notes);
}

Html activity(const Evidence& found) {
    std::vector<std::string> outcomes;
    outcomes.reserve(found.outcomes.size());
    for (const auto& [outcome, count] : found.outcomes)
        outcomes.push_back(sys::format("{} {}", outcome, count));
    return chart(found.by_minute) +
           (outcomes.empty() ? Html{} : paragraph(sys::format("Outcomes: {}.", sys::joined(outcomes, ", "))));
}

Html controls(const Evidence& found) {
    std::vector<Row> rows;
    for (const auto& [name, asks, frameworks, evidence, gaps] : assess_controls(found)) {
        auto status = evidence.empty() ? badge(Tone::bad, "gap") : badge(Tone::middling, "in part");
        if (gaps.empty()) status = badge(Tone::good, "met");
        rows.push_back({name, asks + Html::element("div", frameworks, {{"class", "quiet"}}), status,
                        list(evidence), list(gaps)});
    }
    return paragraph("Under each are its places in the EU AI Act, the NIST AI RMF and ISO 42001.") +
           table({"Control", "Asks for", "Status", "Evidence", "Gap"}, rows) +
           Html::element("h3", "The operator's part") +
           list({"Patching the host.", "An outside penetration test, and its fixes.",
                 "The model's token budget.", "Any AppArmor or SELinux policy over the host program."});
}

/// The keys in which a policy differs from the declared one that is nearest.
std::vector<std::string> differing_keys(const Json& policy, const Evidence& found) {
    std::optional<std::vector<std::string>> fewest;
    for (const auto& [hash, use] : found.policies) {
        if (!use.is_declared) continue;
        std::set<std::string> keys;
        for (const auto& change : Json::diff(use.document, policy))
            keys.insert(sys::replace_all(text_at(change, "path"), "/", ".").erase(0, 1));
        if (!fewest || keys.size() < fewest->size()) fewest.emplace(keys.begin(), keys.end());
    }
    return fewest.value_or(std::vector<std::string>{});
}

Html match(const PolicyUse& use, const Evidence& found) {
    if (use.is_declared)
        return use.calls > 0 ? badge(Tone::good, "matches")
                             : badge(Tone::middling, "declared, but never in force");
    if (!found.has_declared) return badge(Tone::middling, "none was declared");
    return badge(Tone::bad, "differs") + list(differing_keys(use.document, found));
}

Html policies(const Evidence& found) {
    std::vector<Row> rows;
    for (const auto& [hash, use] : found.policies) {
        if (use.calls == 0 && !use.is_declared) continue;
        const auto text = use.document.dump(2, ' ', false, Json::error_handler_t::replace);
        const auto period = sys::format(", {} to {}, on {}", to_the_second(use.first),
                                        to_the_second(use.last), sys::joined(use.hosts, ", "));
        rows.push_back({disclosure(short_hash(hash), Html::lines(text)),
                        counted(use.calls, "call") + (use.calls > 0 ? period : ""), match(use, found),
                        verdict(use.is_reviewed, "reviewed", "none under a reviewer's key"),
                        use.latest_test.is_null()
                            ? badge(Tone::bad, "none")
                            : verdict(field(use.latest_test, "ok") == true, "passed", "failed")});
    }
    return table({"Policy", "In force", "Against the declared", "Review", "Boundary test"}, rows,
                 "The log has no policy.");
}

Html contents(const CallSummary& call) {
    Html texts;
    for (const auto& [name, text] : call.texts) texts += name + Html::lines(text);
    return disclosure(code(call.id), texts);
}

Html incidents(const Evidence& found) {
    const auto rows = newest_first(found.incidents, [](const IncidentSummary& incident) -> Row {
        const Json& violation = field(incident.record, "violation");
        Html responses = incident.responses.empty() ? badge(Tone::bad, "none") : Html{};
        for (const auto& response : incident.responses) {
            const Json& record = response.record;
            responses += Html::element("div", sys::format("{} ({}, {}) ", text_at(record, "action"),
                                                          text_at(record, "by"), time_of(record)) +
                                                  signature(response));
        }
        return {time_of(incident.record),
                badge(text_at(violation, "severity") == "critical" ? Tone::bad : Tone::middling,
                      text_at(violation, "severity")),
                text_at(violation, "kind") + " " + code(text_at(violation, "target")),
                contents(incident.call) + incident.call.names,
                list(incident.deliveries),
                responses};
    });
    return of_how_many(rows.size(), found.total.incidents) +
           table({"Time (UTC)", "Severity", "Attempt", "Call", "Alerts", "Response"}, rows,
                 "The log has no incident.");
}

Html reviews(const Evidence& found) {
    const auto row = [](const Statement& statement, const Html& subject, const char* remark) -> Row {
        const Json& record = statement.record;
        return {time_of(record), text_at(record, "by"), subject, text_at(record, remark),
                signature(statement)};
    };
    const auto of_policies = newest_first(found.reviews, [&](const Statement& review) {
        return row(review, short_hash(text_at(review.record, "policy_hash")), "note");
    });
    const auto findings = newest_first(found.findings, [&](const Statement& finding) {
        return row(finding, text_at(finding.record, "finding"), "fix");
    });
    return table({"Time (UTC)", "By", "Policy", "Note", "Signature"}, of_policies, "The log has no review.") +
           Html::element("h3", "Findings") +
           table({"Time (UTC)", "By", "Finding", "Fix", "Signature"}, findings, "The log has no finding.");
}

Html tests(const Evidence& found) {
    const auto rows = newest_first(found.tests, [](const Json& test) -> Row {
        std::vector<std::string> exceptions;
        for (const auto& probe : list_at(test, "probes")) {
            if (text_at(probe, "status") != "passed")
                exceptions.push_back(sys::format("{} {}: {}", text_at(probe, "name"),
                                                 text_at(probe, "status"), text_at(probe, "detail")));
        }
        std::vector<std::string> versions;
        for (const auto& component : list_at(test, "components")) {
            const auto age = text_at(component, "age_days");
            versions.push_back(sys::format("{}: {}{}", text_at(component, "name"),
                                           text_at(component, "version"),
                                           age.empty() ? "" : sys::format(", {} days old", age)));
        }
        return {time_of(test), short_hash(text_at(test, "policy_hash")),
                verdict(field(test, "ok") == true, "passed", "failed") + ", " +
                    counted(list_at(test, "probes").size(), "probe") + list(exceptions),
                disclosure("Kernel and runtimes", list(versions))};
    });
    return table({"Time (UTC)", "Policy", "Result", "Versions"}, rows,
                 "The log has none. agentbox verify --audit-log LOG adds one.");
}

Html calls(const Evidence& found) {
    const auto rows = newest_first(found.calls, [](const CallSummary& call) -> Row {
        return {to_the_second(call.time), call.names, call.outcome, contents(call)};
    });
    return of_how_many(rows.size(), found.total.calls) +
           table({"Time (UTC)", "Names", "Outcome", "Code and output"}, rows, "The log has no calls.");
}

Html body(const std::filesystem::path& log, const Evidence& found) {
    Html links;
    Html sections;
    const auto add = [&](const char* id, const char* title, const Html& content) {
        links += Html::element("a", title, {{"href", sys::format("#{}", id)}});
        sections += Html::element("section", Html::element("h2", title) + content, {{"id", id}});
    };
    add("activity", "Over time", activity(found));
    add("controls", "Controls", controls(found));
    add("policies", "Policies", policies(found));
    add("incidents", "Incidents", incidents(found));
    add("reviews", "Reviews", reviews(found));
    add("tests", "Boundary tests", tests(found));
    add("integrity", "Integrity", integrity(found));
    add("calls", "Calls", calls(found));
    const auto origin =
        sys::format("From {}, at {} UTC.", log.filename().native(), to_the_second(audit::timestamp()));
    return Html::element("h1", "agentbox audit report") + Html::element("p", origin, {{"class", "quiet"}}) +
           summary(found) + Html::element("nav", links) + sections;
}

}  // namespace
}  // namespace agentbox::report

std::string agentbox::audit::report(const std::filesystem::path& log, const std::vector<Policy>& declared,
                                    const Trust& trust) {
    namespace page = agentbox::report;
    return sys::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>agentbox audit report</title><style>{}</style></head>
<body>{}</body></html>
)",
                       page::style, page::body(log, page::collect_evidence(log, declared, trust)).markup());
}

namespace agentbox::audit {

void save_report(std::string_view page, const std::filesystem::path& file) try {
    // A mistyped name must not overwrite a log.
    if (std::error_code missing; std::filesystem::is_regular_file(file, missing)) {
        const auto start = page.substr(0, page.find('>'));
        const auto old = sys::read_all(sys::open_path(file, O_RDONLY).get(), start.size());
        if (!old.empty() && !old.starts_with(start))
            throw PolicyError{
                sys::format("{} exists and is not a report; name another file", sys::quoted(file.native()))};
    }
    // A report holds code and output, so it is as private as the log.
    sys::ReplacementFile replacement{file, 0600};
    sys::write_all(replacement.fd(), page);
    replacement.commit();
} catch (const std::system_error& error) {
    throw HostError{
        sys::format("cannot save the report as {}: {}", sys::quoted(file.native()), error.code().message())};
}

}  // namespace agentbox::audit
