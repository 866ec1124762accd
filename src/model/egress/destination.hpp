#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace agentbox::egress {

enum class Protocol : std::uint8_t { https, http, tcp };

/// Returns the canonical form of a name or an address: lower case, with no final dot or brackets. Returns
/// nothing if the text is neither, or is a number that some resolver would take for an address.
std::optional<std::string> parse_host(std::string_view text);

struct Destination {
    std::string host;
    std::uint16_t port = 0;

    [[nodiscard]] std::string to_text() const;
    bool operator==(const Destination&) const = default;
};

/// Parses "HOST" or "HOST:PORT", as in a Host header.
std::optional<Destination> parse_authority(std::string_view text, std::uint16_t usual_port);

/// The host and port of a network rule, or of one of a secret's hosts.
struct HostPattern {
    Protocol protocol = Protocol::https;
    std::string host;  ///< A name, an address, "*.name" or "*".
    std::optional<std::uint16_t> given_port;

    /// Throws PolicyError.
    static HostPattern parse(std::string_view text);

    [[nodiscard]] std::uint16_t port() const;

    /// The pattern in its shortest form.
    [[nodiscard]] std::string to_text() const;

    /// Higher for a pattern that names the host more closely, and 0 for one that does not cover it.
    [[nodiscard]] std::size_t closeness(std::string_view other) const;
};

/// Decodes the escape at the start of `text`, such as "%2F".
inline std::optional<char> leading_escape(std::string_view text) {
    unsigned char byte = 0;
    if (text.size() < 3 || text[0] != '%' ||
        std::from_chars(&text[1], &text[2] + 1, byte, 16).ptr != &text[2] + 1)
        return std::nullopt;
    return static_cast<char>(byte);
}

inline std::string percent_decoded(std::string_view text) {
    std::string bytes;
    while (!text.empty()) {
        const auto escaped = leading_escape(text);
        bytes += escaped.value_or(text.front());
        text.remove_prefix(escaped ? 3 : 1);
    }
    return bytes;
}

}  // namespace agentbox::egress
