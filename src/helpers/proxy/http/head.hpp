#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace agentbox::egress {

/// The first line and the fields of a request or a reply. Give its functions names in lower case.
struct Head {
    struct Field {
        std::string name;
        std::string value;
    };

    std::string method{};  ///< Empty in a reply.
    std::string target{};
    unsigned status = 0;
    std::string reason{};
    bool is_old = false;  ///< HTTP/1.0.
    std::vector<Field> fields{};

    [[nodiscard]] std::vector<std::string> values(std::string_view name) const;

    /// The items of a list such as Connection, in lower case.
    [[nodiscard]] std::vector<std::string> items(std::string_view name) const;
    [[nodiscard]] bool lists(std::string_view name, std::string_view item) const;

    /// `names` are separated by spaces.
    void erase(std::string_view names);
    void set(std::string name, std::string value);

    /// Drops the fields that are for one connection, and those that frame the body.
    void erase_hop_fields();

    [[nodiscard]] bool keeps_alive() const;

    /// Serializes the head, always as HTTP/1.1.
    [[nodiscard]] std::string to_bytes() const;
};

/// One piece of a chunked body. Empty for an empty piece, which would end the body.
std::string to_chunk(std::string_view piece);
inline constexpr std::string_view last_chunk = "0\r\n\r\n";

}  // namespace agentbox::egress
