#include "features/audit/record.hpp"

#include "base/crypto/crypto.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::audit {
namespace {

constexpr int deepest = 64;

/// Copying and printing a value recurse, so its depth is bounded before it is parsed.
bool is_shallow(std::string_view json) {
    int depth = 0;
    bool in_text = false;
    for (std::size_t at = 0; at < json.size() && depth <= deepest; ++at) {
        const char letter = json[at];
        if (letter == '\\') ++at;
        if (letter == '"') in_text = !in_text;
        if (!in_text && (letter == '[' || letter == '{')) ++depth;
        if (!in_text && (letter == ']' || letter == '}')) --depth;
    }
    return depth <= deepest;
}

Json without(const Json& defaults, const Json& table) {  // NOLINT(misc-no-recursion)
    Json rest = Json::object();
    for (const auto& [key, value] : table.items()) {
        const Json& usual = field(defaults, key);
        if (value != usual)
            rest[key] = value.is_object() && usual.is_object() ? without(usual, value) : value;
    }
    return rest;
}

}  // namespace

Json parse_object(std::string_view text) {
    auto record = is_shallow(text) ? Json::parse(text, nullptr, false) : Json{};
    return record.is_object() ? std::move(record) : Json{};
}

std::string dump(const Json& value) {
    return value.dump(-1, ' ', true, Json::error_handler_t::replace);
}

const Json& field(const Json& object, std::string_view key) {
    static const Json null;
    const auto found = object.find(key);
    return found == object.end() ? null : *found;
}

std::string text_of(const Json& value) {
    if (value.is_string()) return value.get<std::string>();
    return value.is_null() ? "" : dump(value);
}

const Json& list_at(const Json& object, std::string_view key) {
    static const Json empty = Json::array();
    const Json& value = field(object, key);
    return value.is_array() ? value : empty;
}

Json BlobWriter::operator()(std::string_view bytes) {
    if (!mask) return (*this)(bytes, bytes.size(), crypto::sha256(bytes));
    const auto masked = mask(bytes);
    has_masked = has_masked || masked != bytes;
    return (*this)(masked, masked.size(), crypto::sha256(masked));
}

Json BlobWriter::operator()(std::string_view start, std::uint64_t size, const std::string& hash) {
    Json blob{{"bytes", size}, {"sha256", hash}};
    if (start.size() != size || size > room_) return blob;
    room_ -= size;
    if (sys::is_utf8(start)) {
        blob["text"] = start;
    } else {
        blob["base64"] = sys::to_base64(start);
    }
    return blob;
}

Json BlobWriter::named(const std::map<std::string, std::string>& contents) {
    Json list = Json::array();
    for (const auto& [name, bytes] : contents) list.emplace_back((*this)(bytes))["name"] = name;
    return list;
}

std::optional<std::string> content_of(const Json& blob) {
    auto bytes = blob.contains("base64") ? sys::from_base64(text_at(blob, "base64")) : text_at(blob, "text");
    if (crypto::sha256(bytes) != text_at(blob, "sha256")) return std::nullopt;
    return bytes;
}

std::string describe_blob(const Json& blob) {
    if (blob.is_null()) return "";
    return content_of(blob).value_or(
        sys::format("({} bytes, sha256 {})", text_at(blob, "bytes"), text_at(blob, "sha256")));
}

std::string describe_code(const Json& start) {
    std::string code = describe_blob(field(start, "source"));
    for (const auto& argument : list_at(start, "argv"))
        code += (code.empty() ? "" : " ") + describe_blob(argument);
    return code;
}

Json policy_fields(const Policy& policy, AuditLog::Content content) {
    static const Json defaults = Json::parse(Policy{}.to_json());
    Json document = Json::parse(policy.to_json());
    // Defaults are left out of the hash, so that a key which a later version adds does not change it.
    const auto text = dump(without(defaults, document));
    if (content == AuditLog::Content::hashes) {
        for (auto& value : document["environment"]) value = "sha256:" + crypto::sha256(text_of(value));
    }
    return {{"policy", std::move(document)}, {"policy_hash", crypto::sha256(text)}};
}

}  // namespace agentbox::audit
