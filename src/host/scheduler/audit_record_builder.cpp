#include "host/scheduler/audit_record_builder.hpp"

#include <unistd.h>

#include "base/sys/check.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "features/audit/record.hpp"
#include "features/audit/writer.hpp"
#include "features/scan/code_reader.hpp"
#include "model/result/json.hpp"

namespace agentbox::host {
namespace {

using audit::Json;
using RecordJson = schema::JsonWriter<Json>;

std::string new_call_id() {
    std::string bytes(8, '\0');
    sys::check(::getentropy(bytes.data(), bytes.size()), "draw an id for the call");
    return sys::to_hex(bytes);
}

/// Adds the fields of a Job or Result to a record, by their rows in the schema. Content becomes blobs.
class FieldRecorder {
public:
    FieldRecorder(Json& fields, audit::BlobWriter& blob) : fields_{fields}, blob_{blob} {}

    template <class Record>
    void add_all(const Record& record) {
        schema::for_each_field_in<schema::Place::audit_log, Record>([&](const auto& field) {
            if (field.is_left_out_of(record)) return;
            const bool is_content =
                field.content == schema::Content::text || field.content == schema::Content::bytes;
            this->add(field.name, record.*field.member, is_content);
        });
    }

private:
    template <class Value>
    void add(const char* name, const Value& value, bool is_content) {
        if constexpr (requires { blob_(value); }) {
            if (is_content) return set(name, blob_(value));
        } else if constexpr (requires { blob_(*value); }) {
            if (is_content && value) return set(name, blob_(*value));
        } else if constexpr (requires { blob_.named(value); }) {
            if (is_content) return set(name, blob_.named(value));
        } else if constexpr (std::ranges::range<Value> && requires { blob_(value.front()); }) {
            if (is_content) return add_each(name, value, [this](const auto& item) { return blob_(item); });
        }
        set(name, RecordJson::write(value));
    }

    void add(const char* name, const std::vector<Display>& displays, bool /*is_content*/) {
        add_each(name, displays, [this](const Display& display) { return blob_.named(display); });
    }

    void add(const char* name, const std::vector<ReadPath>& paths, bool /*is_content*/) {
        add_each(name, paths,
                 [](const ReadPath& path) { return path.host.native() + ":" + path.at.native(); });
    }

    /// The traceback has the error's name and message in it.
    void add(const char* /*name*/, const std::optional<CodeError>& error, bool /*is_content*/) {
        if (error) set("traceback", blob_(error->traceback));
    }

    template <class Item, class Convert>
    void add_each(const char* name, const std::vector<Item>& items, Convert convert) {
        set(name, Json::array());
        for (const auto& item : items) fields_[name].push_back(convert(item));
    }

    void set(const char* name, Json value) { fields_[name] = std::move(value); }

    Json& fields_;
    audit::BlobWriter& blob_;
};

Json fields_of(const Ending& ending, audit::BlobWriter& blob) try {
    if (const auto* error = std::get_if<std::exception_ptr>(&ending)) std::rethrow_exception(*error);
    Json fields{{"ok", std::get<Result>(ending).ok()}};
    FieldRecorder{fields, blob}.add_all(std::get<Result>(ending));
    return fields;
} catch (const std::exception& error) {
    if (std::holds_alternative<Result>(ending)) throw;
    return {{"outcome", "error"}, {"error", error.what()}};
}

/// Merges the fields of two serialized JSON objects.
std::string merged(const std::string& object, const std::string& other) {
    return object.substr(0, object.size() - 1) + "," + other.substr(1);
}

}  // namespace

AuditRecordBuilder::AuditRecordBuilder(const detail::JobNames& names, AuditLog::Content content,
                                       const std::string& session_id, std::vector<std::string> hidden)
    : call_id_{new_call_id()},
      content_{hidden.size() > scanning::most_credentials ? AuditLog::Content::hashes : content},
      hidden_{std::move(hidden)} {
    Json fields{{"call_id", call_id_}};
    for (const auto& name : detail::job_names) {
        const std::string& value = names.*name.in_names;
        // The tool's name is only in the start record, since "tool" means a host's function in later ones.
        if (!name.is_tool() && (name.is_recorded_if_empty || !value.empty())) fields[name.key] = value;
    }
    if (!session_id.empty()) fields["session"] = session_id;
    common_fields_ = audit::dump(fields);
}

audit::BlobWriter AuditRecordBuilder::blob_writer() const {
    audit::BlobWriter writer{content_};
    if (!hidden_.empty())
        writer.mask = [this](std::string_view bytes) {
            return scanning::masked(std::string{bytes}, hidden_);
        };
    return writer;
}

Violation AuditRecordBuilder::masked(Violation violation) const {
    violation.target = scanning::masked(std::move(violation.target), hidden_);
    return violation;
}

std::string AuditRecordBuilder::start(const CallStart& call) const {
    auto blob = blob_writer();
    Json fields = Json::object();
    if (!call.label.action.empty()) fields["action"] = call.label.action;
    if (call.screening.standing) fields["standing"] = to_string(*call.screening.standing);
    if (call.job.argv.empty() && call.label.action.empty())
        fields.update({{"language", call.job.language}, {"source", blob(call.job.source)}});
    FieldRecorder{fields, blob}.add_all(call.job);
    fields["files"] = blob.named(call.files);
    if (blob.has_masked) fields["redacted"] = true;
    return merged(merged(common_fields_, audit::dump(fields)), call.policy_fields);
}

std::string AuditRecordBuilder::tool(const std::string& name, const char* key,
                                     std::string_view content) const {
    return merged(common_fields_, audit::dump({{"tool", name}, {key, blob_writer()(content)}}));
}

std::string AuditRecordBuilder::request(const NetworkRequest& request) const {
    Json fields = RecordJson::write(request);
    for (const char* key : {"host", "path", "reason"})
        fields[key] = scanning::masked(audit::text_at(fields, key), hidden_);
    if (content_ == AuditLog::Content::hashes) {
        fields["path"] = "sha256:" + crypto::sha256(request.path);
        fields.erase("reason");  // It may quote the path.
    }
    return merged(common_fields_, audit::dump(fields));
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
    const auto id = sys::format("{}-{}", call_id_, ++incidents_);
    auto fields = merged(common_fields_, audit::dump({{"incident", id},
                                                      {"priority", "P1"},
                                                      {"host", sys::host_name()},
                                                      {"violation", RecordJson::write(masked(violation))}}));
    const auto heading = audit::dump({{"version", 1}, {"type", "incident"}, {"time", audit::timestamp()}});
    protocol::Incident message{call_id_, id, violation.severity == Severity::critical,
                               merged(heading, fields)};
    return {std::move(fields), std::move(message)};
}

std::string AuditRecordBuilder::end(const Ending& ending, const std::vector<Violation>& violations) {
    auto blob = blob_writer();
    Json fields = fields_of(ending, blob);
    fields["violations"] = Json::array();
    for (const auto& violation : violations)
        fields["violations"].push_back(RecordJson::write(masked(violation)));
    const std::lock_guard lock{input_mutex_};
    if (auto hash = std::exchange(input_hash_, std::nullopt))
        fields["more_input"] =
            input_.size() == input_size_ ? blob(input_) : blob(input_, input_size_, hash->finish());
    return merged(common_fields_, audit::dump(fields));
}

std::string describe_policy_for_log(const Policy& policy, const Policy& ceiling, const Options& options) {
    const auto content = options.audit_log.content;
    Json fields = audit::policy_fields(policy, content);
    if (policy != ceiling) fields["ceiling_hash"] = audit::policy_fields(ceiling, content)["policy_hash"];
    fields.update({{"preload", options.preload}, {"host", sys::host_name()}, {"agentbox", version()}});
    return audit::dump(fields);
}

}  // namespace agentbox::host
