#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

/// Lists the members to serialize, in order.
#define AGENTBOX_FIELDS(...)            \
    auto fields() {                     \
        return std::tie(__VA_ARGS__);   \
    }                                   \
    [[nodiscard]] auto fields() const { \
        return std::tie(__VA_ARGS__);   \
    }

// Both ends are the same build, so values travel in native byte order with no version.
namespace agentbox::protocol {

class ProtocolError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

template <class Value>
concept Scalar = std::is_arithmetic_v<Value> || std::is_enum_v<Value>;

template <class Value>
concept Record = requires(Value value) { value.fields(); };

class Writer {
public:
    explicit Writer(std::string& bytes) : bytes_{bytes} {}

    template <Scalar Value>
    void put(Value value) {
        bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
    void put(std::string_view text) {
        put(static_cast<std::uint32_t>(text.size()));
        bytes_.append(text);
    }
    void put(const std::string& text) { put(std::string_view{text}); }
    template <class Value>
    void put(const std::vector<Value>& values) {
        put(static_cast<std::uint32_t>(values.size()));
        for (const auto& value : values) put(value);
    }
    template <class Value>
    void put(const std::optional<Value>& value) {
        put(value.has_value());
        if (value) put(*value);
    }
    template <class... Values>
    void put(const std::variant<Values...>& value) {
        put(static_cast<std::uint8_t>(value.index()));
        std::visit([this](const auto& chosen) { this->put(chosen); }, value);
    }
    template <Record Value>
    void put(const Value& value) {
        std::apply([&](const auto&... field) { (put(field), ...); }, value.fields());
    }

private:
    std::string& bytes_;
};

/// Reads hostile bytes. An enum may come back with any value of its underlying type.
class Reader {
public:
    explicit Reader(std::string_view bytes) : bytes_{bytes} {}

    [[nodiscard]] bool at_end() const { return bytes_.empty(); }

    template <Scalar Value>
    void get(Value& value) {
        take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    }
    void get(bool& value) { value = read<std::uint8_t>() != 0; }
    void get(std::string_view& text) { text = take(read<std::uint32_t>()); }
    void get(std::string& text) { text = read<std::string_view>(); }
    template <class Value>
    void get(std::vector<Value>& values) {
        static_assert(!std::is_empty_v<Value>, "each element must use up input");
        for (auto count = read<std::uint32_t>(); count > 0; --count) values.push_back(read<Value>());
    }
    template <class Value>
    void get(std::optional<Value>& value) {
        if (read<bool>()) value = read<Value>();
    }
    template <class... Values>
    void get(std::variant<Values...>& value) {
        const auto index = read<std::uint8_t>();
        std::size_t candidate = 0;
        const bool known = ((candidate++ == index && (get(value.template emplace<Values>()), true)) || ...);
        if (!known) throw ProtocolError{"a message of unknown type"};
    }
    template <Record Value>
    void get(Value& value) {
        std::apply([&](auto&... field) { (get(field), ...); }, value.fields());
    }

    template <class Value>
    Value read() {
        Value value{};
        get(value);
        return value;
    }

private:
    std::string_view take(std::size_t size) {
        if (size > bytes_.size()) throw ProtocolError{"a message that is cut short"};
        const auto taken = bytes_.substr(0, size);
        bytes_.remove_prefix(size);
        return taken;
    }

    std::string_view bytes_;
};

/// Appends the encoded message to `bytes`.
template <class Message>
void encode(const Message& message, std::string& bytes) {
    Writer{bytes}.put(message);
}

template <class Message>
Message decode(std::string_view bytes) {
    Reader reader{bytes};
    auto message = reader.read<Message>();
    if (!reader.at_end()) throw ProtocolError{"a message with bytes left over"};
    return message;
}

/// Joins lambdas into one visitor.
template <class... Handlers>
struct Overloaded : Handlers... {
    using Handlers::operator()...;
};
template <class... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

}  // namespace agentbox::protocol
