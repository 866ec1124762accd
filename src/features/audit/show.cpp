#include "features/audit/show.hpp"

#include <algorithm>
#include <ctime>

#include <agentbox/error.hpp>
#include <agentbox/job_names.hpp>

#include "base/crypto/crypto.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/audit/reader.hpp"
#include "features/audit/seal.hpp"
#include "features/audit/writer.hpp"

namespace agentbox::audit {
namespace {

using Words = std::vector<std::string>;

Words words(std::string_view text) {
    const auto pieces = sys::split(text, " ");
    return {pieces.begin(), pieces.end()};
}

Words severities() {
    return words("low high critical");
}

void check_choice(std::string_view key, const std::string& word, const Words& choices) {
    if (word.empty() || std::ranges::count(choices, word) > 0) return;
    throw PolicyError{
        sys::format("{}: there is no {}; {}", key, sys::quoted(word), sys::suggest(word, choices))};
}

bool exists(const std::string& moment) {
    const auto whole = moment + std::string{"0000-01-01T00:00:00.000"}.substr(moment.size());
    std::tm time{};
    return ::strptime(whole.c_str(), "%Y-%m-%dT%T", &time) != nullptr &&
           (std::chrono::year{time.tm_year + 1900} / (time.tm_mon + 1) / time.tm_mday).ok();
}

/// Converts a time or an age, as the user typed it, to a prefix of a timestamp, which compares as text.
std::string to_moment(std::string_view key, const std::string& typed) {
    constexpr std::string_view shape = "0000-00-00T00:00:00.000";
    auto moment = sys::replace_all(sys::trim(typed), " ", "T");
    if (moment.ends_with('Z')) moment.pop_back();
    std::string digits_as_zero = moment;
    std::ranges::replace_if(digits_as_zero, [](char letter) { return letter >= '0' && letter <= '9'; }, '0');
    if (typed.empty() || (moment.size() >= 7 && shape.starts_with(digits_as_zero) && exists(moment)))
        return moment;
    try {
        if (!digits_as_zero.ends_with('0'))
            return timestamp(now() - std::chrono::floor<Moment::duration>(parse_duration(typed)));
    } catch (const PolicyError&) {  // NOLINT(bugprone-empty-catch): the error below covers both forms.
    }
    throw PolicyError{
        sys::format("{}: {} is not a time; give one in UTC as 2030-01-31T09:30, or an age as 2h", key,
                    sys::quoted(typed))};
}

bool is_as_severe(const Json& record, const std::string& least) {
    const auto order = severities();
    const auto reaches = [&](const Json& violation) {
        return std::find(std::ranges::find(order, least), order.end(), text_at(violation, "severity")) !=
               order.end();
    };
    const Json& violations = list_at(record, "violations");
    return reaches(field(record, "violation")) || std::any_of(violations.begin(), violations.end(), reaches);
}

}  // namespace

Filter checked(Filter filter) {
    Words outcomes{"error"};
    for (int each = 0; each <= static_cast<int>(Outcome::blocked); ++each)
        outcomes.emplace_back(to_string(static_cast<Outcome>(each)));
    check_choice("type", filter.type,
                 words("start end incident delivery response review finding boundary_test repair tool_call "
                       "tool_result request standing"));
    check_choice("outcome", filter.outcome, outcomes);
    check_choice("severity", filter.severity, severities());
    filter.since = to_moment("since", filter.since);
    filter.until = to_moment("until", filter.until);
    return filter;
}

bool matches(const Json& record, const Filter& filter) {
    const auto is = [&](std::string_view key, const std::string& wanted) {
        return wanted.empty() || text_at(record, key) == wanted;
    };
    const auto time = text_at(record, "time");
    return text_at(record, "call_id").starts_with(filter.call_id) && is("agent", filter.agent) &&
           is("tenant", filter.tenant) && is("task", filter.task) && is("type", filter.type) &&
           is("outcome", filter.outcome) && time >= filter.since &&
           time.substr(0, filter.until.size()) <= filter.until &&
           (filter.severity.empty() || is_as_severe(record, filter.severity));
}

namespace {

constexpr std::size_t longest_summary_value = 100;

std::string summary_of(const Json& record) {
    std::string summary;
    const auto add = [&](std::string_view key, std::string value) {
        if (value.size() > longest_summary_value) value = value.substr(0, longest_summary_value) + "...";
        if (!value.empty())
            summary += sys::format(" {}={}", key,
                                   value.find_first_of(" =\"") == std::string::npos
                                       ? value
                                       : '"' + sys::replace_all(value, "\"", "\\\"") + '"');
    };
    const auto* subject = record.contains("incident") ? "incident" : "call_id";
    add(subject, text_at(record, subject));
    if (text_at(record, "type") == "request") add("host", text_at(record, "host"));
    add("session", text_at(record, "session"));
    for (const auto& name : detail::job_names) add(name.key, text_at(record, name.key));
    for (const auto key : sys::split(
             "standing language outcome exit_code signal error to delivered by action note finding fix "
             "ok dropped_bytes method port path allowed status reason",
             " ")) {
        add(key, text_at(record, key));
    }
    for (const char* key : {"severity", "kind", "target"}) add(key, text_at(field(record, "violation"), key));
    if (const auto count = list_at(record, "violations").size(); count > 0)
        add("violations", std::to_string(count));
    add("code", describe_code(record));
    return summary;
}

std::string brief(const Json& record) {
    return sys::escape_controls(sys::format("{:>6} {} {:<8}{}", text_at(record, "seq"),
                                            text_at(record, "time"), text_at(record, "type"),
                                            summary_of(record)));
}

/// Each line of a value is indented and marked, so that none can be mistaken for a record.
std::string in_full(const Json& record) {
    std::string text = brief(record);
    const auto add = [&](const std::string& name, const Json& value) {
        const auto content = value.contains("sha256") ? describe_blob(value) : text_of(value);
        if (content.empty() || content == "[]") return;
        text += sys::format("\n         {}:", sys::escape_controls(name));
        const auto lines = sys::split(content, "\n");
        for (const auto line : lines)
            text += (lines.size() > 1 ? "\n           | " : " ") + sys::escape_controls(line);
    };
    const auto in_brief = sys::split("version seq time type", " ");
    for (const auto& [key, value] : record.items()) {
        if (std::ranges::count(in_brief, key) > 0) continue;
        if (!value.is_array()) add(key, value);
        for (const auto& item : list_at(record, key))
            add(item.contains("name") ? sys::format("{} {}", key, text_at(item, "name")) : key, item);
    }
    return text;
}

}  // namespace

std::uint64_t show(const std::filesystem::path& log, const Filter& filter, Style style,
                   const std::function<void(std::string_view)>& print) {
    const Filter wanted = checked(filter);
    std::uint64_t damaged = 0;
    read_log(log, [&](const Line& line) {
        const auto seal = line.record.is_null() ? std::nullopt : read_seal(line.text);
        const bool is_intact = seal && crypto::sha256(seal->hashed_part(line.text)) == seal->head.hash;
        if (!is_intact) ++damaged;
        if (line.record.is_null() || !matches(line.record, wanted)) return;
        if (style == Style::json) return print(dump(line.record));
        print((is_intact ? "" : "EDITED ") +
              (style == Style::full ? in_full(line.record) : brief(line.record)));
    });
    return damaged;
}

}  // namespace agentbox::audit
