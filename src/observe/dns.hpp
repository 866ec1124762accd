#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace agentbox::observe {

struct Query {
    std::string name;  ///< In lower case, with no final dot.
    bool wants_ipv4 = false;
    bool wants_ipv6 = false;
    std::string no_such_name;  ///< The reply that says so.

    /// The reply that gives the name these four bytes, and records of no other kind.
    [[nodiscard]] std::string answer(std::string_view ipv4) const;
};

/// Nothing unless the bytes are a DNS query (RFC 1035, section 4.1).
std::optional<Query> parse_query(std::string_view bytes);

}  // namespace agentbox::observe
