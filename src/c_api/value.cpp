// Reads a value's fields by their paths.

#include "c_api/value.hpp"

#include <charconv>
#include <mutex>

#include <nlohmann/json.hpp>

class agentbox_value::Parsed {
public:
    /// Null if nothing is at the path.
    [[nodiscard]] const nlohmann::json* find(const std::string& json, std::string_view path) {
        std::call_once(is_parsed_, [&] { document_ = nlohmann::json::parse(json); });
        const nlohmann::json* node = &document_;
        while (node != nullptr && !path.empty()) {
            // The name of a file is one key, though it has slashes.
            if (const auto whole = node->find(path); whole != node->end()) return &*whole;
            const auto step = path.substr(0, path.find('/'));
            path.remove_prefix(std::min(step.size() + 1, path.size()));
            node = child(*node, step);
        }
        return node;
    }

private:
    static const nlohmann::json* child(const nlohmann::json& node, std::string_view step) {
        if (const auto found = node.find(step); found != node.end()) return &*found;
        std::size_t index = 0;
        const auto [end, error] = std::from_chars(step.begin(), step.end(), index);
        const bool is_item = node.is_array() && error == std::errc{} && end == step.end();
        return is_item && index < node.size() ? &node[index] : nullptr;
    }

    std::once_flag is_parsed_;
    nlohmann::json document_;
};

std::shared_ptr<agentbox_value::Parsed> agentbox_value::not_yet_parsed() {
    return std::make_shared<Parsed>();
}

namespace agentbox::c_api {
namespace {

const nlohmann::json* field_at(const Value* value, const char* path) noexcept try {
    if (value == nullptr || path == nullptr) return nullptr;
    return value->parsed->find(value->json, path);
} catch (const std::exception&) {
    return nullptr;
}

const std::string* text_at(const Value* value, const char* path) noexcept {
    if (value == nullptr || path == nullptr) return nullptr;
    if (const auto found = value->bytes.find(path); found != value->bytes.end()) return found->second;
    const auto* field = field_at(value, path);
    return field != nullptr ? field->get_ptr<const std::string*>() : nullptr;
}

}  // namespace

Value bytes_value(std::string bytes) {
    Value value = holding(std::move(bytes));
    const auto* held = value.as<std::string>().get();
    value.json = std::to_string(held->size());
    value.bytes[""] = held;
    return value;
}

}  // namespace agentbox::c_api

const char* agentbox_value_json(const agentbox_value* value) noexcept {
    return value != nullptr ? value->json.c_str() : "null";
}

const char* agentbox_value_bytes(const agentbox_value* value, const char* path, size_t* size) noexcept {
    const auto* text = agentbox::c_api::text_at(value, path);
    if (size != nullptr) *size = text != nullptr ? text->size() : 0;
    return text != nullptr ? text->c_str() : nullptr;
}

// NOLINTNEXTLINE(bugprone-exception-escape): get() is asked only for the type that is there.
double agentbox_value_number(const agentbox_value* value, const char* path, double fallback) noexcept {
    const auto* field = agentbox::c_api::field_at(value, path);
    if (field == nullptr) return fallback;
    if (field->is_boolean()) return field->get<bool>() ? 1 : 0;
    if (field->is_array()) return static_cast<double>(field->size());
    return field->is_number() ? field->get<double>() : fallback;
}

size_t agentbox_value_size(const agentbox_value* value) noexcept {
    if (value == nullptr) return 0;
    std::size_t size = value->json.size();
    for (const auto& [path, bytes] : value->bytes) size += bytes->size();
    return size;
}

void agentbox_value_free(agentbox_value* value) noexcept {
    delete value;
}
