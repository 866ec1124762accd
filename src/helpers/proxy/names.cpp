#include "helpers/proxy/names.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>

#include "base/net/dns.hpp"
#include "base/protocol/layout.hpp"
#include "model/violations/judge.hpp"

namespace agentbox::egress {
namespace {

using protocol::Rule;

constexpr std::uint32_t first_alias = 0xF0000001;  // 240.0.0.1: that range is reserved, so no server has one.

}  // namespace

bool Names::serve() {
    std::array<char, 512> bytes{};
    sockaddr_storage sender{};
    socklen_t sender_size = sizeof sender;
    auto* peer = reinterpret_cast<sockaddr*>(&sender);
    const auto size = ::recvfrom(fd(), bytes.data(), bytes.size(), MSG_DONTWAIT, peer, &sender_size);
    const auto query = net::parse_query({bytes.data(), static_cast<std::size_t>(std::max(size, ssize_t{0}))});
    if (!query) return size >= 0;

    const auto& name = query->name;
    const auto rule = violations::judge_lookup(name, layout::host_name);
    const bool is_name = parse_host(name) == name && !net::Address::parse(name) && !name.ends_with(".arpa");
    const bool is_second_half = pairs_.is_second_half(*query);
    const bool is_of_alias = name.ends_with(".240.in-addr.arpa");
    if (rule && !is_second_half && !is_of_alias && (rule != Rule::lookup || !desk_.rules()->knows(name)))
        desk_.report({rule == Rule::lookup ? Rule::host_not_allowed : *rule, name});

    // A forbidden name gets an address too, so that the program can connect and be told which rule it needs.
    const auto alias = rule == Rule::lookup && is_name ? alias_for(name) : std::nullopt;
    const auto reply = alias ? query->answer(alias->bytes()) : query->no_such_name;
    ::sendto(fd(), reply.data(), reply.size(), MSG_DONTWAIT, peer, sender_size);
    return true;
}

std::optional<net::Address> Names::alias_for(const std::string& name) {
    if (const auto known = aliases_.find(name); known != aliases_.end()) return known->second;
    if (aliases_.size() >= protocol::most_aliases) return std::nullopt;
    const auto number = htonl(first_alias + aliases_.size());
    const auto alias = net::Address::from_bytes({reinterpret_cast<const char*>(&number), sizeof number});
    aliases_[name] = alias;
    names_[alias.to_text()] = name;
    desk_.tell(protocol::Alias{alias.to_text(), desk_.harmless(name)});
    return alias;
}

std::string Names::host_at(const net::Address& address) const {
    const auto known = names_.find(address.to_text());
    return known == names_.end() ? address.to_text() : known->second;
}

}  // namespace agentbox::egress
