// The records that people add: reviews, findings and responses.

#include <agentbox/audit.hpp>
#include <agentbox/error.hpp>
#include <agentbox/job_names.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/audit/reader.hpp"
#include "features/audit/writer.hpp"

namespace agentbox::audit {
namespace {

constexpr auto longest_statement = kibibytes(64);

std::string_view optional(std::string_view key, std::string_view text) {
    if (text.size() > longest_statement.bytes || !sys::is_utf8(text))
        throw PolicyError{sys::format("{}: give at most {} of UTF-8", key, to_string(longest_statement))};
    return text;
}

std::string_view required(std::string_view key, std::string_view text) {
    if (sys::trim(text).empty()) throw PolicyError{sys::format("{}: it is empty", key)};
    return optional(key, text);
}

std::string append_signed(const AuditLog& log, std::string_view type, const Json& fields) {
    if (log.key.empty()) throw PolicyError{"a review is signed; give the reviewer's Ed25519 private key"};
    // The log must exist, so that a mistyped path does not start a new one.
    sys::at_place("the log", [&] { sys::resolve_existing(log.path); });
    return Writer{log}.append(type, dump(fields)).to_string();
}

}  // namespace

std::string review_policy(const AuditLog& log, const Policy& policy, std::string_view by,
                          std::string_view note) {
    policy.validate();
    // Only hashes are written, since a reviewer cannot know whether the log's owner allows values in it.
    Json fields = policy_fields(policy, AuditLog::Content::hashes);
    fields.update({{"by", required("by", by)}, {"note", optional("note", note)}});
    return append_signed(log, "review", fields);
}

std::string record_finding(const AuditLog& log, std::string_view finding, std::string_view by,
                           std::string_view fix) {
    return append_signed(log, "finding",
                         {{"by", required("by", by)},
                          {"finding", required("finding", finding)},
                          {"fix", optional("fix", fix)}});
}

std::string respond(const AuditLog& log, std::string_view incident, std::string_view by,
                    std::string_view action) {
    Json fields{{"incident", required("incident", incident)},
                {"by", required("by", by)},
                {"action", required("action", action)}};
    Json subject;
    read_log(log.path, [&](const Line& line) {
        if (text_at(line.record, "type") == "incident" &&
            (text_at(line.record, "incident") == incident || text_at(line.record, "call_id") == incident)) {
            subject = line.record;
        }
    });
    if (subject.is_null()) {
        throw PolicyError{sys::format("the log has no incident {}; audit show --type incident lists them",
                                      sys::quoted(incident))};
    }
    if (subject.contains("signature") && log.key.empty())
        throw PolicyError{"this log is signed; give a private key, so that the response is too"};
    fields["call_id"] = field(subject, "call_id");
    for (const auto& name : detail::job_names) {
        if (subject.contains(name.key)) fields[name.key] = field(subject, name.key);
    }
    return Writer{log}.append("response", dump(fields)).to_string();
}

}  // namespace agentbox::audit
