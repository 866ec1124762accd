#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "model/schema/records.hpp"

// The parts of a Result as JSON, by their rows in the schema.
namespace agentbox::schema {

/// `Json` is one of nlohmann's two types, which keep keys in order or sort them.
template <class Json>
struct JsonWriter {
    template <class Value>
    static Json write(const Value& value) {
        if constexpr (Described<Value>) {
            Json object;
            for_each_field<Value>(
                [&](const auto& field) { object[field.name] = write(value.*field.member); });
            return object;
        } else if constexpr (Enumeration<Value>) {
            return name_of(value);
        } else {
            return value;
        }
    }

    static Json write(Duration time) { return std::chrono::duration<double>{time}.count(); }

    template <class Value>
    static Json write(const std::optional<Value>& value) {
        return value ? write(*value) : Json{};
    }

    template <class Value>
    static Json write(const std::vector<Value>& values) {
        Json list = Json::array();
        for (const auto& value : values) list.push_back(write(value));
        return list;
    }

    /// Builds the object in one go, because an ordered object does a lookup for each key that is added.
    template <class Value>
    static Json write(const std::map<std::string, Value>& values) {
        return typename Json::object_t(values.begin(), values.end());
    }
};

}  // namespace agentbox::schema
