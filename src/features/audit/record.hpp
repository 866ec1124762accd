#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <agentbox/policy.hpp>
#include <agentbox/recording.hpp>
#include <functional>
#include <nlohmann/json.hpp>

// Reads and writes the fields of records. A log may have been altered, so the readers accept a value of any
// type.
namespace agentbox::audit {

using Json = nlohmann::json;

/// Serializes a value as one line of ASCII.
std::string dump(const Json& value);

/// Returns null unless the text is a JSON object of bounded depth.
Json parse_object(std::string_view text);

/// Returns null for a missing key.
const Json& field(const Json& object, std::string_view key);

/// Returns a string as it is, null as "", and any other value as JSON.
std::string text_of(const Json& value);

inline std::string text_at(const Json& object, std::string_view key) {
    return text_of(field(object, key));
}

/// Returns an empty list unless the key's value is a list.
const Json& list_at(const Json& object, std::string_view key);

/// Writes the content of one record, as {"bytes", "sha256"} and, while there is room, "text" or "base64".
class BlobWriter {
public:
    static constexpr ByteSize room_in_a_record = mebibytes(32);

    explicit BlobWriter(AuditLog::Content content)
        : room_{content == AuditLog::Content::full ? room_in_a_record.bytes : 0} {}

    Json operator()(std::string_view bytes);

    /// For content whose hash is known, and of which only `start` may have been kept.
    Json operator()(std::string_view start, std::uint64_t size, const std::string& hash);

    /// A list of blobs, each with a "name".
    Json named(const std::map<std::string, std::string>& contents);

    /// If set, this masks whole content first, and the hash is of the masked content.
    std::function<std::string(std::string_view)> mask;
    bool has_masked = false;

private:
    std::uint64_t room_;
};

/// Returns a blob's content. Returns nothing if only the hash was recorded, or if the content does not match
/// it.
std::optional<std::string> content_of(const Json& blob);

/// A blob's content, or else its size and hash.
std::string describe_blob(const Json& blob);

/// The source or the argument list of a start record.
std::string describe_code(const Json& start);

/// Returns {"policy", "policy_hash"}. Under `hashes`, the values of the policy's environment variables are
/// hashed too.
Json policy_fields(const Policy& policy, AuditLog::Content content);

}  // namespace agentbox::audit
