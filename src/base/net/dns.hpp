#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace agentbox::net {

struct Query {
    std::string name;  ///< In lower case, with no final dot.
    bool wants_ipv4 = false;
    bool wants_ipv6 = false;
    std::string no_such_name;  ///< The NXDOMAIN reply to this query.

    /// The reply that gives the name these four bytes, and records of no other kind.
    [[nodiscard]] std::string answer(std::string_view ipv4) const;
};

/// Pairs the A and AAAA queries of one look-up, so that it counts once.
class QueryPairs {
public:
    bool is_second_half(const Query& query) {
        return std::exchange(last_for_ipv4_, query.wants_ipv4 ? query.name : "") == query.name &&
               query.wants_ipv6;
    }

private:
    std::string last_for_ipv4_;
};

/// Nothing unless the bytes are a DNS query (RFC 1035, section 4.1).
std::optional<Query> parse_query(std::string_view bytes);

}  // namespace agentbox::net
