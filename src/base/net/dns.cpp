#include "base/net/dns.hpp"

#include "base/sys/text.hpp"

namespace agentbox::net {

using namespace std::string_view_literals;

std::string Query::answer(std::string_view ipv4) const {
    constexpr std::size_t code_at = 3;
    constexpr std::size_t records_at = 7;
    constexpr auto record = "\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4"sv;  // For the question's name, for a minute.
    std::string reply = no_such_name;
    reply.at(code_at) = '\x80';
    if (!wants_ipv4) return reply;
    reply.at(records_at) = 1;
    return reply.append(record).append(ipv4);
}

std::optional<Query> parse_query(std::string_view bytes) {
    constexpr std::size_t header_size = 12;
    constexpr std::size_t type_and_class = 4;
    constexpr std::size_t longest_label = 63;
    constexpr unsigned is_reply = 0x80;
    const auto byte = [&](std::size_t at) -> std::size_t { return static_cast<unsigned char>(bytes[at]); };
    if (bytes.size() <= header_size || (byte(2) & is_reply) != 0) return std::nullopt;

    std::string name;
    std::size_t at = header_size;
    for (; at < bytes.size() && byte(at) != 0; at += byte(at) + 1) {
        if (byte(at) > longest_label) return std::nullopt;
        name.append(name.empty() ? "" : ".").append(bytes.substr(at + 1, byte(at)));
    }
    const auto end = at + 1 + type_and_class;
    if (end > bytes.size()) return std::nullopt;

    // A reply with recursion and the code NXDOMAIN, to one question, with no records.
    constexpr auto refusal = "\x81\x83\0\1\0\0\0\0\0\0"sv;
    return Query{
        name.empty() ? "." : sys::lowercase(name), bytes.substr(at + 1, 2) == "\0\1"sv,
        bytes.substr(at + 1, 2) == "\0\x1c"sv,
        std::string{bytes.substr(0, 2)}.append(refusal).append(bytes.substr(header_size, end - header_size))};
}

}  // namespace agentbox::net
