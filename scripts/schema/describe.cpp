// Prints the schema as JSON, for scripts/generate.

#include <iostream>

#include <boost/core/demangle.hpp>

#include "model/policy/document.hpp"
#include "model/schema/api_records.hpp"

namespace agentbox {
namespace {

using Json = nlohmann::ordered_json;

template <class Type>
std::string class_name() {
    auto name = boost::core::demangle(typeid(Type).name()).substr(std::string_view{"agentbox::"}.size());
    std::erase(name, ':');
    return name;
}

/// A type is a list: its kind, and then what it holds or is called. Structs and enums are described as they
/// are met.
class Describer {
public:
    Json schema;

    template <class... Types>
    void describe_all() {
        (type_of<Types>(), ...);
    }

    template <class Value>
    Json type_of(const Value* /*tag*/ = nullptr) {
        if constexpr (schema::Described<Value>) {
            Json rows = Json::array();
            const auto add_row = [&](const auto& row) { rows.push_back(this->describe(row)); };
            // A policy's keys go everywhere.
            if constexpr (requires { std::get<0>(schema::fields<Value>).skipped_places; }) {
                schema::for_each_field_in<schema::Place::c_api, Value>(add_row);
            } else {
                schema::for_each_field<Value>(add_row);
            }
            schema["structs"][class_name<Value>()] = rows;
            return Json::array({"struct", class_name<Value>()});
        } else if constexpr (schema::Enumeration<Value>) {
            schema["enums"][class_name<Value>()] = schema::names_of<Value>();
            return Json::array({"enum", class_name<Value>()});
        } else if constexpr (std::is_same_v<Value, bool>) {
            return Json::array({"bool"});
        } else if constexpr (std::is_arithmetic_v<Value>) {
            return Json::array({std::is_integral_v<Value> ? "int" : "float"});
        } else {
            return Json::array({class_name<Value>()});
        }
    }

    template <class Value>
    Json type_of(const std::optional<Value>* /*tag*/) {
        return Json::array({"optional", type_of(static_cast<const Value*>(nullptr))});
    }
    template <class Value>
    Json type_of(const std::vector<Value>* /*tag*/) {
        return Json::array({"list", type_of(static_cast<const Value*>(nullptr))});
    }
    template <class Value>
    Json type_of(const std::map<std::string, Value>* /*tag*/) {
        return Json::array({"map", type_of(static_cast<const Value*>(nullptr))});
    }
    static Json type_of(const std::string* /*tag*/) { return Json::array({"text"}); }
    static Json type_of(const std::filesystem::path* /*tag*/) { return Json::array({"path"}); }
    static Json type_of(const Duration* /*tag*/) { return Json::array({"Duration"}); }
    static Json type_of(const OutputCallback* /*tag*/) { return Json::array({"OutputCallback"}); }
    static Json type_of(const ViolationCallback* /*tag*/) { return Json::array({"ViolationCallback"}); }
    static Json type_of(const SecretCallback* /*tag*/) { return Json::array({"SecretCallback"}); }
    static Json type_of(const ReviewCallback* /*tag*/) { return Json::array({"ReviewCallback"}); }
    static Json type_of(const Tool* /*tag*/) { return Json::array({"Tool"}); }
    static Json type_of(const std::chrono::system_clock::time_point* /*tag*/) {
        return Json::array({"Date"});
    }

private:
    template <class Record, class Value>
    Json describe(const schema::Field<Record, Value>& field) {
        constexpr std::array contents{"label", "optional_label", "text", "bytes"};
        return {{"name", field.python_name == nullptr ? "" : field.python_name},
                {"key", field.name},
                {"type", type_of(static_cast<const Value*>(nullptr))},
                {"help", field.help},
                {"content", contents.at(static_cast<std::size_t>(field.content))},
                {"is_remote", field.goes_to(schema::Place::remote)}};
    }

    template <class Table, class Value, policy::Narrows how>
    Json describe(const policy::Key<Table, Value, how>& key) {
        constexpr std::array spellings{"plain",     "per_second", "none_if_empty", "unset_if_empty",
                                       "arguments", "image",      "never_off",     "omitted_if_empty"};
        static const Table defaults{};
        const auto usual =
            policy::DocumentWriter{policy::Units::words, key.spelling}.write(defaults.*key.member);
        return {{"name", key.name},
                {"type", type_of(static_cast<const Value*>(nullptr))},
                {"help", key.help},
                {"spelling", spellings.at(static_cast<std::size_t>(key.spelling))},
                {"default", usual},
                {"default_in_toml", policy::toml_value(usual)},
                {"narrowing", key.narrowing.help},
                {"narrows_in_replay", key.narrowing.applies_to_replay},
                {"narrows_for_others", key.narrowing.applies_to_others}};
    }
};

}  // namespace
}  // namespace agentbox

int main() try {
    agentbox::Describer describer;
    describer
        .describe_all<agentbox::Policy, agentbox::Manifest, agentbox::Job, agentbox::Result, agentbox::Grade,
                      agentbox::Options, agentbox::SessionOptions, agentbox::GradeOptions,
                      agentbox::DiffOptions, agentbox::ApplyOptions, agentbox::SecretRequest,
                      agentbox::FileInfo, agentbox::Change::Kind, agentbox::Preset>();
    for (const auto& name : agentbox::detail::job_names) describer.schema["job_names"].push_back(name.key);
    std::cout << describer.schema << '\n';
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
