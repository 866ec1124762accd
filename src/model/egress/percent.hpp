#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace agentbox::egress {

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
