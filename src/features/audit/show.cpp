#include <algorithm>

#include <agentbox/audit.hpp>
#include <agentbox/error.hpp>
#include <agentbox/job_names.hpp>

#include "base/crypto/crypto.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/audit/filter.hpp"
#include "features/audit/reader.hpp"
#include "features/audit/seal.hpp"

namespace agentbox::audit {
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
