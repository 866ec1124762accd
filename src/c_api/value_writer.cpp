// Turns results and their like into values, by their rows in the schema.

#include <nlohmann/json.hpp>

#include "base/sys/text.hpp"
#include "c_api/value.hpp"
#include "model/schema/api_records.hpp"

namespace agentbox::c_api {
namespace {

/// Every field is written, even an empty one, so that a typed language can rely on it.
class ValueWriter {
public:
    using Json = nlohmann::json;
    using Content = schema::Content;

    /// The bytes stay in `whole`, which must outlive the value.
    template <class Whole>
    static Value of(const Whole& whole) {
        ValueWriter writer;
        return writer.finish(writer.write(whole, Content::label));
    }

    template <class Whole>
    static Value keeping(Whole whole) {
        const auto kept = std::make_shared<Whole>(std::move(whole));
        Value value = of(*kept);
        value.held = kept;
        return value;
    }

    static Value for_review(const Job& job, const ScanReport& scan) {
        ValueWriter writer;
        Json question{{"source", job.source}, {"argv", job.argv}, {"language", job.language}};
        for (const auto& name : detail::job_names) question[name.key] = job.*name.in_job;
        question["scan"] = writer.write(scan, Content::label);
        return writer.finish(question);
    }

private:
    Value finish(const Json& document) {
        value_.json = document.dump(-1, ' ', false, Json::error_handler_t::replace);
        return std::move(value_);
    }

    template <class Part>
    Json write_at(std::string_view step, const Part& part, Content content) {
        const auto length = path_.size();
        path_.append(length == 0 ? "" : "/").append(step);
        Json written = write(part, content);
        path_.resize(length);
        return written;
    }

    template <class Part>
    Json write(const Part& part, Content /*content*/) {
        if constexpr (schema::Described<Part>) {
            Json object = derived_fields(part);
            schema::for_each_field_in<schema::Place::c_api, Part>([&](const auto& field) {
                object[field.name] = this->write_at(field.name, part.*field.member, field.content);
            });
            return object;
        } else if constexpr (schema::Enumeration<Part>) {
            return schema::name_of(part);
        } else {
            return part;
        }
    }

    Json write(const std::string& text, Content content) {
        if (content == Content::optional_label && text.empty()) return nullptr;
        if (content != Content::bytes) return text;
        value_.bytes.emplace(path_, &text);
        return text.size();
    }

    static Json write(Duration time, Content /*content*/) {
        return std::chrono::duration<double>{time}.count();
    }
    static Json write(std::chrono::system_clock::time_point time, Content content) {
        return write(Duration{time.time_since_epoch()}, content);
    }

    template <class Part>
    Json write(const std::optional<Part>& part, Content content) {
        return part ? write(*part, content) : Json{};
    }

    template <class Item>
    Json write(const std::vector<Item>& items, Content content) {
        Json list = Json::array();
        for (const auto& item : items) list.push_back(write_at(std::to_string(list.size()), item, content));
        return list;
    }

    template <class Entry>
    Json write(const std::map<std::string, Entry>& entries, Content content) {
        Json object = Json::object();
        for (const auto& [name, entry] : entries) {
            // The path must have the name as a reader of the JSON sees it.
            const auto key = sys::to_valid_utf8(name);
            if (!object.contains(key)) object[key] = write_at(key, entry, content);
        }
        return object;
    }

    // scripts/schema/typescript.py lists these too.
    static Json derived_fields(const Result& result) {
        return {{"ok", result.ok()}, {"exit_status", result.exit_status()}, {"summary", result.summary()}};
    }
    static Json derived_fields(const Change& change) { return {{"kind", schema::name_of(change.kind())}}; }
    template <class Record>
    static Json derived_fields(const Record& /*record*/) {
        return Json::object();
    }

    Value value_;
    std::string path_;
};

}  // namespace

Value to_value(Result result) {
    return ValueWriter::keeping(std::move(result));
}

Value to_value(Changes changes) {
    return ValueWriter::keeping(std::move(changes));
}

Value to_value(const Grade& grade) {
    return ValueWriter::keeping(grade);
}

Value to_value(const Violation& violation) {
    return ValueWriter::keeping(violation);
}

Value to_value(const SecretRequest& request) {
    return ValueWriter::keeping(request);
}

Value to_value(const std::vector<FileInfo>& files) {
    return ValueWriter::keeping(files);
}

Value to_value(const std::vector<std::string>& names) {
    return ValueWriter::of(names);
}

Value to_value(const std::map<std::string, std::string>& reasons) {
    return ValueWriter::of(reasons);
}

Value to_value(const Job& job, const ScanReport& scan) {
    return ValueWriter::for_review(job, scan);
}

}  // namespace agentbox::c_api
