// Turns results and their like into values, by their rows in the schema.

#include <charconv>
#include <cmath>

#include "base/sys/text.hpp"
#include "c_api/value.hpp"
#include "model/schema/api_records.hpp"

namespace agentbox::c_api {
namespace {

/// Writes JSON straight into text. To build a document first would add a twentieth to a short call's time.
/// Every field is written, even an empty one, so that a typed language can rely on it.
class ValueWriter {
public:
    using Content = schema::Content;

    /// Any bytes stay in `whole`, which must outlive the value.
    template <class Whole>
    static Value of(const Whole& whole) {
        ValueWriter writer;
        writer.write(whole, Content::label);
        return std::move(writer.value_);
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
        writer.enclose('{', '}', [&] {
            writer.add_member("source", job.source);
            writer.add_member("argv", job.argv);
            writer.add_member("language", job.language);
            for (const auto& name : detail::job_names) writer.add_member(name.key, job.*name.in_job);
            writer.add_member("scan", scan);
        });
        return std::move(writer.value_);
    }

private:
    ValueWriter() {
        constexpr std::size_t usual_size = 1500;
        json().clear();
        json().reserve(usual_size);
    }

    std::string& json() { return value_.json; }

    /// Each part that `add_parts` adds ends with a comma.
    template <class AddParts>
    void enclose(char opening, char closing, const AddParts& add_parts) {
        json() += opening;
        add_parts();
        if (json().back() == ',') json().pop_back();
        json() += closing;
    }

    template <class Part>
    void add_part(std::string_view step, const Part& part, Content content) {
        const auto length = path_.size();
        path_.append(length == 0 ? "" : "/").append(step);
        write(part, content);
        path_.resize(length);
        json() += ',';
    }

    /// `name` is the schema's, so it needs no escapes.
    template <class Part>
    void add_member(std::string_view name, const Part& part, Content content = Content::label) {
        json().append("\"").append(name).append("\":");
        add_part(name, part, content);
    }

    void write_text(std::string_view utf8) {
        json() += '"';
        for (const char letter : utf8) {
            if (static_cast<unsigned char>(letter) < ' ') {
                json() += "\\u00" + sys::to_hex({&letter, 1});
                continue;
            }
            if (letter == '"' || letter == '\\') json() += '\\';
            json() += letter;
        }
        json() += '"';
    }

    template <class Part>
    void write(const Part& part, Content /*content*/) {
        if constexpr (schema::Described<Part>) {
            enclose('{', '}', [&] {
                this->add_derived_members(part);
                schema::for_each_field_in<schema::Place::c_api, Part>([&](const auto& field) {
                    this->add_member(field.name, part.*field.member, field.content);
                });
            });
        } else if constexpr (schema::Enumeration<Part>) {
            write_text(schema::name_of(part));
        } else {
            std::array<char, 32> digits{};
            // A server's figures may be anything, and JSON has no infinity.
            const Part number = std::isfinite(part) ? part : 0;
            json().append(digits.begin(), std::to_chars(digits.begin(), digits.end(), number).ptr);
        }
    }

    void write(bool flag, Content /*content*/) { json() += flag ? "true" : "false"; }

    void write(const std::string& text, Content content) {
        if (content == Content::bytes) {
            value_.bytes.insert_or_assign(path_, &text);
            write(text.size(), content);
        } else if (content == Content::optional_label && text.empty()) {
            json() += "null";
        } else {
            write_text(sys::to_valid_utf8(text));
        }
    }

    void write(const std::filesystem::path& path, Content content) { write(path.native(), content); }
    void write(Duration time, Content content) {
        write(std::chrono::duration<double>{time}.count(), content);
    }
    void write(std::chrono::system_clock::time_point time, Content content) {
        write(Duration{time.time_since_epoch()}, content);
    }

    template <class Part>
    void write(const std::optional<Part>& part, Content content) {
        part ? write(*part, content) : static_cast<void>(json() += "null");
    }

    template <class Item>
    void write(const std::vector<Item>& items, Content content) {
        enclose('[', ']', [&] {
            for (std::size_t index = 0; index < items.size(); ++index)
                this->add_part(std::to_string(index), items[index], content);
        });
    }

    /// Names that are not UTF-8 may come out the same. The last one then counts, in the JSON and in the
    /// bytes.
    template <class Entry>
    void write(const std::map<std::string, Entry>& entries, Content content) {
        enclose('{', '}', [&] {
            for (const auto& [name, entry] : entries) {
                const auto key = sys::to_valid_utf8(name);
                write_text(key);
                json() += ':';
                this->add_part(key, entry, content);
            }
        });
    }

    // scripts/schema/typescript.py lists these too.
    void add_derived_members(const Result& result) {
        add_member("ok", result.ok());
        add_member("exit_status", result.exit_status());
        add_member("summary", result.summary());
    }
    void add_derived_members(const Change& change) { add_member("kind", change.kind()); }
    template <class Record>
    void add_derived_members(const Record& /*record*/) {}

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
