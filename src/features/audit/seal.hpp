#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/crypto/crypto.hpp"

namespace agentbox::audit {

inline constexpr int format_version = 1;

/// How every line of this version starts.
inline constexpr std::string_view line_start = R"({"version":1,)";

/// Whether this is the start of a line, as a killed writer leaves it. After a power cut, zeros may follow.
bool is_start_of_line(std::string_view text);

/// Identifies the last record of a chain. The default is for an empty chain.
struct Head {
    std::uint64_t seq = 0;
    std::string hash = std::string(64, '0');

    [[nodiscard]] std::string to_string() const;
    bool operator==(const Head&) const = default;
};

/// Throws PolicyError unless it is "NUMBER:HASH".
Head parse_head(std::string_view text);

/// The fields that end a record's line and bind it into the chain. They can be read without the rest.
struct Seal {
    static constexpr std::size_t longest = 512;

    Head head;
    std::string prev;
    std::string key{};
    std::string signature{};

    /// The part of the line that the hash covers.
    [[nodiscard]] std::string_view hashed_part(std::string_view line) const;
    [[nodiscard]] bool has_good_signature() const;
};

/// Ends an unclosed JSON object with the seal of the record after `previous`, and a newline.
Head add_seal(std::string& line, const Head& previous, const crypto::SigningKey* key);

/// Parses the seal from a line, or the end of one, without its newline. Returns nothing unless it is exactly
/// as add_seal writes it.
std::optional<Seal> read_seal(std::string_view line);

}  // namespace agentbox::audit
