#include "host/scheduler/audit_record_builder.hpp"

#include <sys/random.h>
#include <unistd.h>

#include <agentbox/sandbox.hpp>

#include "base/sys/check.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "features/audit/record.hpp"
#include "features/audit/writer.hpp"
#include "features/scan/code_reader.hpp"

namespace agentbox::host {
namespace {

using audit::Json;

std::string new_id() {
    std::string bytes(8, '\0');
    sys::check(::getentropy(bytes.data(), bytes.size()), "draw an id for the call");
    return sys::to_hex(bytes);
}

Json seconds(const std::optional<Duration>& time) {
    return time ? Json(std::chrono::duration<double>{*time}.count()) : Json{};
}

/// As Result::to_json has them, with blobs for the streams and files.
Json fields_of(const Result& result, audit::BlobWriter& blob) {
    const Result verdict{.outcome = result.outcome,
                         .exit_code = result.exit_code,
                         .signal = result.signal,
                         .start_errno = result.start_errno,
                         .truncated = result.truncated,
                         .files_deleted = result.files_deleted,
                         .files_omitted = result.files_omitted,
                         .usage = result.usage,
                         .enforced = result.enforced,
                         .passed = result.passed,
                         .scan = result.scan,
                         .files_masked = result.files_masked};
    Json fields = Json::parse(verdict.to_json());
    for (const char* key : {"call_id", "requests", "requests_omitted"}) fields.erase(key);
    fields["stdout"] = blob(result.out);
    fields["stderr"] = blob(result.err);
    fields["files"] = blob.named(result.files);
    if (result.value) fields["value"] = blob(*result.value);
    if (result.error) fields["traceback"] = blob(result.error->traceback);
    for (const auto& display : result.displays) fields["displays"].push_back(blob.named(display));
    if (result.state_lost) fields["state_lost"] = true;
    return fields;
}

Json fields_of(const std::exception_ptr& error) {
    try {
        std::rethrow_exception(error);
    } catch (const std::exception& thrown) {
        return {{"outcome", "error"}, {"error", thrown.what()}};
    }
}

/// One JSON object with the fields of two.
std::string merged(const std::string& object, const std::string& other) {
    return object.substr(0, object.size() - 1) + "," + other.substr(1);
}

}  // namespace

AuditRecordBuilder::AuditRecordBuilder(const Job& job, AuditLog::Content content, const std::string& session,
                                       std::vector<std::string> hidden)
    : call_{new_id()},
      content_{hidden.size() > scanning::most_credentials ? AuditLog::Content::hashes : content},
      hidden_{std::move(hidden)} {
    Json names{{"call_id", call_}, {"agent", job.agent}, {"tenant", job.tenant}, {"task", job.task}};
    if (!job.agent_version.empty()) names["agent_version"] = job.agent_version;
    if (!session.empty()) names["session"] = session;
    names_ = audit::dump(names);
}

audit::BlobWriter AuditRecordBuilder::blob_writer() const {
    audit::BlobWriter writer{content_};
    if (!hidden_.empty())
        writer.mask = [this](std::string_view bytes) {
            return scanning::without(std::string{bytes}, hidden_);
        };
    return writer;
}

Json AuditRecordBuilder::to_json(std::vector<Violation> violations) const {
    for (auto& violation : violations)
        violation.target = scanning::without(std::move(violation.target), hidden_);
    return Json::parse(Result{.violations = std::move(violations)}.to_json())["violations"];
}

std::string AuditRecordBuilder::start(const Job& job, const Task& task, const std::string& action,
                                      const std::string& setting) const {
    auto blob = blob_writer();
    Json fields{{"cwd", job.cwd},
                {"timeout", seconds(job.timeout)},
                {"compile_timeout", seconds(job.compile_timeout)},
                {"read", Json::array()}};
    if (!action.empty()) fields["action"] = action;
    if (!job.tool.empty()) fields["tool"] = job.tool;
    if (task.screening.standing) fields["standing"] = to_string(*task.screening.standing);
    if (!job.overlay.empty()) fields["overlay"] = job.overlay.native();
    if (job.argv.empty() && action.empty())
        fields.update({{"language", job.language}, {"source", blob(job.source)}});
    for (const auto& argument : job.argv) fields["argv"].push_back(blob(argument));
    for (const auto& path : job.read) fields["read"].push_back(path.host.native() + ":" + path.at.native());
    fields["env"] = blob.named(job.env);
    fields["input"] = blob(job.input);
    fields["files"] = blob.named(task.files);
    if (blob.has_masked) fields["redacted"] = true;
    return merged(merged(names_, audit::dump(fields)), setting);
}

std::string AuditRecordBuilder::tool(const std::string& name, const char* key,
                                     std::string_view content) const {
    return merged(names_, audit::dump({{"tool", name}, {key, blob_writer()(content)}}));
}

std::string AuditRecordBuilder::request(const NetworkRequest& request) const {
    Json fields = Json::parse(Result{.requests = {request}}.to_json())["requests"].front();
    for (const char* key : {"host", "path", "reason"})
        fields[key] = scanning::without(audit::text_at(fields, key), hidden_);
    if (content_ == AuditLog::Content::hashes) {
        fields["path"] = "sha256:" + crypto::sha256(request.path);
        fields.erase("reason");  // It may quote the path.
    }
    return merged(names_, audit::dump(fields));
}

void AuditRecordBuilder::add_input(std::string_view bytes) {
    const std::lock_guard lock{input_mutex_};
    if (!input_hash_) input_hash_.emplace();
    input_hash_->add(bytes);
    input_size_ += bytes.size();
    if (content_ == AuditLog::Content::full && input_size_ <= audit::BlobWriter::room_in_a_record.bytes)
        input_ += bytes;
}

std::pair<std::string, protocol::Incident> AuditRecordBuilder::incident(const Violation& violation) {
    const auto id = sys::format("{}-{}", call_, ++incidents_);
    auto fields = merged(names_, audit::dump({{"incident", id},
                                              {"priority", "P1"},
                                              {"host", sys::host_name()},
                                              {"violation", to_json({violation}).front()}}));
    const auto heading = audit::dump({{"version", 1}, {"type", "incident"}, {"time", audit::timestamp()}});
    protocol::Incident message{call_, id, violation.severity == Severity::critical, merged(heading, fields)};
    return {std::move(fields), std::move(message)};
}

std::string AuditRecordBuilder::end(const Ending& ending, const std::vector<Violation>& violations) {
    auto blob = blob_writer();
    const auto* result = std::get_if<Result>(&ending);
    Json fields =
        result != nullptr ? fields_of(*result, blob) : fields_of(std::get<std::exception_ptr>(ending));
    fields["violations"] = to_json(violations);
    const std::lock_guard lock{input_mutex_};
    if (auto hash = std::exchange(input_hash_, std::nullopt))
        fields["more_input"] =
            input_.size() == input_size_ ? blob(input_) : blob(input_, input_size_, hash->finish());
    return merged(names_, audit::dump(fields));
}

std::string describe_setting(const Policy& policy, const Policy& ceiling,
                             const std::vector<std::string>& preload, AuditLog::Content content) {
    Json fields = audit::policy_fields(policy, content);
    if (policy != ceiling) fields["ceiling_hash"] = audit::policy_fields(ceiling, content)["policy_hash"];
    fields.update({{"preload", preload}, {"host", sys::host_name()}, {"agentbox", version()}});
    return audit::dump(fields);
}

}  // namespace agentbox::host
