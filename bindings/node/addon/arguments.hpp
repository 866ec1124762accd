#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "environment.hpp"

// Converts between JavaScript's values and the C API's. src/native.ts gives the types on the other side.
namespace agentbox::node {

/// A value that JavaScript's collector frees, unless it is released first.
class HeldValue {
public:
    static Napi::Value wrap(Napi::Env env, agentbox_value* value);
    static HeldValue& of(const Napi::Value& external) {
        return *external.As<Napi::External<HeldValue>>().Data();
    }

    [[nodiscard]] const agentbox_value* get() const { return value_.get(); }
    void release(Napi::BasicEnv env);

private:
    std::unique_ptr<agentbox_value, void (*)(agentbox_value*)> value_{nullptr, agentbox_value_free};
    std::int64_t counted_ = 0;  ///< The memory that the collector has been told of.
};

/// A string's UTF-8, or a view of a Uint8Array.
class Bytes {
public:
    explicit Bytes(const Napi::Value& value);

    [[nodiscard]] std::string_view view() const { return text_ ? *text_ : array_; }

private:
    std::optional<std::string> text_;
    std::string_view array_;
};

inline Id id_of(const Napi::Value& value) {
    return value.As<Napi::Number>().Int64Value();
}

/// A string with no zero in it, which C would take for its end.
std::string text_of(const Napi::Value& value);

/// Holds an argument of a C function for the length of the call. This one is for numbers and flags.
template <class Type>
struct Argument {
    explicit Argument(const Napi::Value& value) : number{static_cast<Type>(value.ToNumber().Int64Value())} {}
    [[nodiscard]] Type get() const { return number; }

    Type number;
};

template <>
struct Argument<const char*> {
    explicit Argument(const Napi::Value& value) {
        if (!value.IsUndefined()) text = text_of(value);
    }
    [[nodiscard]] const char* get() const { return text ? text->c_str() : nullptr; }

    std::optional<std::string> text;
};

template <>
struct Argument<const agentbox_request*> {
    explicit Argument(const Napi::Value& value);
    [[nodiscard]] const agentbox_request* get() const { return request.get(); }

    std::unique_ptr<agentbox_request, void (*)(agentbox_request*)> request{nullptr, agentbox_request_free};
};

template <class Handle>
struct Argument<Handle*> {
    explicit Argument(const Napi::Value& value) {
        using Plain = std::remove_const_t<Handle>;
        const auto& environment = Environment::of(value.Env());
        if constexpr (std::is_same_v<Plain, agentbox_value>) {
            handle = HeldValue::of(value).get();
        } else if constexpr (std::is_same_v<Plain, agentbox_sandbox>) {
            handle = environment.sandboxes.find(id_of(value));
        } else if constexpr (std::is_same_v<Plain, agentbox_session>) {
            handle = environment.sessions.find(id_of(value));
        } else if constexpr (std::is_same_v<Plain, agentbox_map>) {
            handle = environment.maps.find(id_of(value));
        } else {
            handle = environment.operations.find(id_of(value));
        }
    }
    [[nodiscard]] Handle* get() const { return handle; }

    Handle* handle = nullptr;
};

template <class Type>
Type argument(const Napi::Value& value) {
    static_assert(!std::is_same_v<Type, const char*> && !std::is_same_v<Type, const agentbox_request*>,
                  "these live in their Argument");
    return Argument<Type>{value}.get();
}

}  // namespace agentbox::node
