// Fills in a job or options from a request, by the rows of the schema.

#include <algorithm>
#include <limits>

#include <nlohmann/json.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/text.hpp"
#include "c_api/request.hpp"
#include "model/schema/api_records.hpp"

namespace agentbox::c_api {
namespace {

using Json = nlohmann::json;
using SharedHandler = std::shared_ptr<const Handler>;

[[noreturn]] void expected(std::string_view what) {
    throw PolicyError{sys::format("expected {}", what)};
}

Json parse_json(const std::string& text) {
    constexpr int deepest_nesting = 8;
    try {
        return Json::parse(text, [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
            if (depth > deepest_nesting)
                throw PolicyError{"the request is nested deeper than any field goes"};
            return true;
        });
    } catch (const Json::exception& error) {
        throw PolicyError{sys::format("the request is not JSON: {}", sys::escape_controls(error.what()))};
    }
}

/// Calls `visit` with the member of that name.
template <class Record, class Visitor>
void visit_field(Record& record, std::string_view name, const Visitor& visit) {
    bool is_known = false;
    schema::for_each_field_in<schema::Place::c_api, Record>([&](const auto& field) {
        if (name != field.name) return;
        is_known = true;
        sys::at_place(name, [&] { visit(record.*field.member); });
    });
    if (is_known) return;
    std::vector<std::string> names;
    schema::for_each_field_in<schema::Place::c_api, Record>(
        [&](const auto& field) { names.emplace_back(field.name); });
    throw PolicyError{sys::format("unknown field {}; {}", sys::quoted(name), sys::suggest(name, names))};
}

/// One overload of `read` for each type that a field can have. They are members so that each can call any
/// other.
struct FieldReader {
    static void read(Json& given, std::string& text) {
        if (!given.is_string()) expected("text");
        text = std::move(given.get_ref<std::string&>());
    }

    static void read(Json& given, std::filesystem::path& path) {
        const auto text = read_as<std::string>(given);
        if (text.find('\0') != std::string::npos) expected("a path with no zero byte");
        path = text;
    }

    static void read(Json& given, bool& flag) {
        if (!given.is_boolean()) expected("true or false");
        flag = given.get<bool>();
    }

    static void read(Json& given, double& number) {
        if (!given.is_number()) expected("a number");
        number = given.get<double>();
    }

    template <std::unsigned_integral Count>
    static void read(Json& given, Count& count) {
        constexpr auto most = std::numeric_limits<Count>::max();
        if (!given.is_number_unsigned() || given.get<std::uint64_t>() > most)
            expected(most > 0xffff ? "a whole number, of 0 or more" : "a whole number, from 0 to 65535");
        count = given.get<Count>();
    }

    static void read(Json& given, Duration& time) {
        time = parse_duration(quantity(given, R"(seconds, or a time such as "30s")"));
    }

    static void read(Json& given, ByteSize& size) {
        size = parse_size(quantity(given, R"(bytes, or a size such as "512MiB")"));
    }

    template <schema::Enumeration Enum>
    static void read(Json& given, Enum& choice) {
        const auto name = read_as<std::string>(given);
        const auto named = schema::value_named<Enum>(name);
        if (!named)
            throw PolicyError{sys::format("{} is not available; {}", sys::quoted(name),
                                          sys::suggest(name, schema::names_of<Enum>()))};
        choice = *named;
    }

    template <class Signature>
    static void read(Json& /*given*/, std::function<Signature>& /*callback*/) {
        expected("a handler");
    }

    static void read(Json& given, std::optional<Terminal>& terminal) {
        if (!given.is_boolean()) return read(given, terminal.emplace());
        terminal = given.get<bool>() ? std::optional{Terminal{}} : std::nullopt;
    }

    template <class Field>
    static void read(Json& given, std::optional<Field>& field) {
        read(given, field.emplace());
    }

    template <class Item>
    static void read(Json& given, std::vector<Item>& list) {
        if (!given.is_array()) expected("a list");
        for (auto& item : given)
            sys::at_place(sys::format("item {}", list.size()), [&] { list.push_back(read_as<Item>(item)); });
    }

    template <class Entry>
    static void read(Json& given, std::map<std::string, Entry>& entries) {
        if (!given.is_object()) expected("an object");
        for (auto& [name, entry] : given.get_ref<Json::object_t&>())
            sys::at_place(sys::quoted(name),
                          [&, &name = name, &entry = entry] { read(entry, entries[name]); });
    }

    /// Null leaves a field at its default.
    template <schema::Described Record>
    static void read(Json& given, Record& record) {
        if (!given.is_object()) expected("an object");
        for (auto& [name, entry] : given.get_ref<Json::object_t&>()) {
            visit_field(record, name, [&entry = entry](auto& field) {
                if (entry.is_null()) return;
                if constexpr (std::is_same_v<Record, Job>) {
                    read_in_job(entry, field);
                } else {
                    read(entry, field);
                }
            });
        }
    }

    template <class Field>
    static void read_in_job(Json& given, Field& field) {
        read(given, field);
    }

    /// A job's callbacks are events, and true asks for them.
    template <class Argument>
    static void read_in_job(Json& given, std::function<void(Argument)>& callback) {
        if (read_as<bool>(given)) callback = [](Argument /*event*/) {};
    }

    template <class Field>
    static Field read_as(Json& given) {
        if constexpr (std::is_same_v<Field, ReadPath>) {
            return read_as<std::filesystem::path>(given).native();
        } else {
            Field field{};
            read(given, field);
            return field;
        }
    }

    static std::string quantity(Json& given, std::string_view what) {
        if (given.is_string()) return read_as<std::string>(given);
        if (!given.is_number()) expected(what);
        return given.is_number_float() ? sys::format("{:.9f}", given.get<double>()) : given.dump();
    }
};

/// Puts one of a request's settings in its field. `rest` is what is left of the setting's path.
struct SettingReader {
    const agentbox_request::Setting& setting;
    const ClosedFlag& is_closed;

    template <class Field>
    void put(std::string_view rest, Field& field) const {
        if constexpr (schema::Described<Field>) {
            const auto name = rest.substr(0, rest.find('/'));
            rest.remove_prefix(std::min(name.size() + 1, rest.size()));
            visit_field(field, name, [&](auto& member) { this->put(rest, member); });
        } else {
            if (!rest.empty()) expected("nothing after its name");
            set(field);
        }
    }

    template <class Item>
    void put(std::string_view rest, std::vector<Item>& list) const {
        if (rest != std::to_string(list.size())) expected(sys::format("item {} next", list.size()));
        Json item = bytes();
        list.push_back(FieldReader::read_as<Item>(item));
    }

    template <class Entry>
    void put(std::string_view rest, std::map<std::string, Entry>& entries) const {
        if (rest.empty()) expected("the name of an entry after a slash");
        set(entries[std::string{rest}]);
    }

    template <class Field>
    void set(Field& field) const {
        Json given = bytes();
        FieldReader::read(given, field);
    }

    void set(ViolationCallback& callback) const {
        callback = [handler = handler()](const Violation& violation) { handler->tell(to_value(violation)); };
    }

    void set(std::function<void(std::string_view)>& callback) const {
        callback = [handler = handler()](std::string_view text) {
            handler->tell(bytes_value(std::string{text}));
        };
    }

    void set(SecretCallback& callback) const {
        callback = [handler = handler(), is_closed = is_closed](const SecretRequest& request) {
            return sys::at_place("secrets." + request.name,
                                 [&] { return handler->ask(to_value(request), *is_closed); });
        };
    }

    void set(ReviewCallback& callback) const {
        callback = [handler = handler(), is_closed = is_closed](const Job& job, const ScanReport& scan) {
            return sys::at_place("review", [&] {
                const auto answer = handler->ask(to_value(job, scan), *is_closed);
                if (answer != "true" && answer != "false") expected("the reply true or false");
                return answer == "true";
            });
        };
    }

    void set(Tool& tool) const {
        tool = [handler = handler(), is_closed = is_closed](std::string_view arguments) {
            auto answer = handler->ask({.json = std::string{arguments}}, *is_closed);
            if (!Json::accept(answer)) throw PolicyError{"the tool's reply is not JSON"};
            return answer;
        };
    }

    [[nodiscard]] const std::string& bytes() const {
        if (const auto* found = std::get_if<std::string>(&setting.value)) return *found;
        expected("a value, and not a handler");
    }

    [[nodiscard]] SharedHandler handler() const {
        if (const auto* found = std::get_if<SharedHandler>(&setting.value)) return *found;
        expected("a handler");
    }
};

/// `others` are fields of bytes to take out of the request, since the caller must know if they were given.
template <class Record>
Record read_request(const agentbox_request* request, const ClosedFlag& is_closed = nullptr,
                    const std::map<std::string, std::optional<std::string>*>& others = {}) {
    Record record;
    if (request == nullptr) return record;
    if (request->mistake) std::rethrow_exception(request->mistake);
    Json fields = request->json ? parse_json(*request->json) : Json::object();
    if (!fields.is_object()) throw PolicyError{"a request in JSON is an object"};
    for (const auto& [name, other] : others) {
        const auto found = fields.find(name);
        if (found == fields.end()) continue;
        if (name == "tests" && found->is_structured()) *found = found->dump();
        if (!found->is_null()) sys::at_place(name, [&, other = other] { FieldReader::read(*found, *other); });
        fields.erase(found);
    }
    FieldReader::read(fields, record);
    for (const auto& setting : request->settings) {
        const SettingReader reader{setting, is_closed};
        const auto other = others.find(setting.path);
        if (other == others.end()) {
            reader.put(setting.path, record);
        } else {
            sys::at_place(setting.path, [&] { reader.set(*other->second); });
        }
    }
    return record;
}

}  // namespace

Job read_job(const agentbox_request* request) {
    std::optional<std::string> source;
    Job job = read_request<Job>(request, nullptr, {{"source", &source}});
    // Otherwise a job that has lost its code would run an empty program, and succeed.
    if (!source && job.argv.empty()) throw PolicyError{R"(a job needs "source" or "argv")"};
    job.source = std::move(source).value_or("");
    for (const auto& [path, value] : request->settings) {
        if (std::holds_alternative<SharedHandler>(value))
            throw PolicyError{
                sys::format("{}: a job has no handlers; set it to true, and read its events", path)};
    }
    return job;
}

GradeRequest read_grade_request(const agentbox_request* request) {
    std::optional<std::string> answer;
    std::optional<std::string> tests;
    auto options = read_request<GradeOptions>(request, nullptr, {{"answer", &answer}, {"tests", &tests}});
    if (!answer || !tests) throw PolicyError{R"(a grading needs "answer" and "tests")"};
    return {std::move(*answer), std::move(*tests), std::move(options)};
}

Options read_options(const agentbox_request* request, const ClosedFlag& is_closed) {
    return read_request<Options>(request, is_closed);
}

SessionOptions read_session_options(const agentbox_request* request, const ClosedFlag& is_closed) {
    return read_request<SessionOptions>(request, is_closed);
}

DiffOptions read_diff_options(const agentbox_request* request) {
    return read_request<DiffOptions>(request);
}

ApplyOptions read_apply_options(const agentbox_request* request) {
    return read_request<ApplyOptions>(request);
}

std::vector<NetworkRule> read_network_rules(const std::string& json) {
    Json policy;
    policy["network"]["allow"] = parse_json(json);
    return Policy::from_json(policy.dump()).network.allow;
}

}  // namespace agentbox::c_api
