#include "base/net/address.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::net {
namespace {

using namespace std::string_view_literals;

constexpr auto v4_prefix = "\0\0\0\0\0\0\0\0\0\0\xff\xff"sv;

// From IANA's registries of special-purpose addresses. All of IPv6 outside 2000::/3 is special too.
constexpr std::string_view special_ranges =
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 "
    "192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 2001::/23 "
    "2001:db8::/32 2002::/16 3fff::/20";

// Where clouds hand out a machine's credentials.
constexpr std::string_view metadata_ranges =
    "169.254.169.0/24 169.254.170.0/24 169.254.0.23 169.254.10.10 169.254.42.42 100.100.100.200 "
    "168.63.129.16 192.0.0.192 fd00:ec2::/64 fd20:ce::254 fd00:42::42 fd00:a9fe:a9fe::1 fd00:c1::a9fe:a9fe "
    "fe80::a9fe:a9fe";
constexpr std::string_view metadata_names =
    "metadata metadata.google.internal metadata.goog metadata.tencentyun.com instance-data "
    "instance-data.ec2.internal";

constexpr std::string_view translated = "64:ff9b::/96";  // A host with only IPv6 reaches IPv4 through these.

template <class Value>
std::string_view bytes_of(const Value& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace

std::optional<Address> Address::parse(std::string_view text) {
    const bool is_v6 = text.find(':') != std::string_view::npos;
    std::string bytes(is_v6 ? sizeof(in6_addr) : sizeof(in_addr), '\0');
    if (text.find('\0') != std::string_view::npos ||
        ::inet_pton(is_v6 ? AF_INET6 : AF_INET, std::string{text}.c_str(), bytes.data()) != 1)
        return std::nullopt;
    return from_bytes(bytes);
}

Address Address::from_bytes(std::string_view bytes) {
    Address address;
    const auto start =
        bytes.size() == sizeof(in_addr) ? v4_prefix.copy(address.bytes_.data(), v4_prefix.size()) : 0;
    bytes.copy(&address.bytes_.at(start), address.bytes_.size() - start);
    return address;
}

bool Address::is_v4() const {
    return bytes_of(bytes_).starts_with(v4_prefix);
}

std::string_view Address::bytes() const {
    return bytes_of(bytes_).substr(is_v4() ? v4_prefix.size() : 0);
}

std::string Address::to_text() const {
    std::array<char, INET6_ADDRSTRLEN> text{};
    return ::inet_ntop(is_v4() ? AF_INET : AF_INET6, &bytes_.at(is_v4() ? v4_prefix.size() : 0), text.data(),
                       text.size());
}

bool Address::is_in(std::string_view ranges) const {
    return std::ranges::any_of(sys::split(ranges, " "), [this](std::string_view range) {
        const auto parts = sys::split(range, "/");
        const auto first = parse(parts.front()).value_or(Address{});
        if (first.is_v4() != is_v4()) return false;
        const auto bits =
            parts.size() > 1 ? sys::leading_number(parts.back()).value_or(0) : 8 * bytes().size();
        for (std::size_t bit = 0; bit < bits; ++bit) {
            if (((bytes()[bit / 8] ^ first.bytes()[bit / 8]) & (0x80U >> (bit % 8))) != 0) return false;
        }
        return true;
    });
}

std::optional<Endpoint> parse_endpoint(std::string_view socket_address) {
    constexpr std::size_t shortest_v6 = offsetof(sockaddr_in6, sin6_scope_id);
    sockaddr_in v4{};
    sockaddr_in6 v6{};
    socket_address.copy(reinterpret_cast<char*>(&v4), sizeof v4);
    socket_address.copy(reinterpret_cast<char*>(&v6), sizeof v6);
    // UDP takes an address with no family for IPv4. To connect, it means to disconnect, and is all zero.
    const bool is_v4 = v4.sin_family == AF_INET || (v4.sin_family == AF_UNSPEC && v4.sin_port != 0);
    if (is_v4 && socket_address.size() >= sizeof v4)
        return Endpoint{Address::from_bytes(bytes_of(v4.sin_addr)), ntohs(v4.sin_port)};
    if (v6.sin6_family != AF_INET6 || socket_address.size() < shortest_v6) return std::nullopt;
    return Endpoint{Address::from_bytes(bytes_of(v6.sin6_addr)), ntohs(v6.sin6_port)};
}

std::string to_socket_address(const Endpoint& endpoint) {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(endpoint.port)};
    sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(endpoint.port)};
    endpoint.address.bytes().copy(reinterpret_cast<char*>(&v4.sin_addr), sizeof v4.sin_addr);
    endpoint.address.bytes().copy(reinterpret_cast<char*>(&v6.sin6_addr), sizeof v6.sin6_addr);
    return std::string{endpoint.address.is_v4() ? bytes_of(v4) : bytes_of(v6)};
}

std::string with_port(std::string_view host, std::uint16_t port) {
    return host.find(':') == std::string_view::npos ? sys::format("{}:{}", host, port)
                                                    : sys::format("[{}]:{}", host, port);
}

std::vector<Address> embedded_ipv4(const Address& address) {
    const auto bytes = address.bytes();
    if (address.is_v4()) return {};
    std::vector<Address> embedded;
    const bool is_isatap = bytes.substr(9, 3) == "\0\x5e\xfe"sv;
    if (is_isatap || address.is_in("::/96 ::ffff:0:0:0/96 64:ff9b::/32"))
        embedded.push_back(Address::from_bytes(bytes.substr(12)));
    if (address.is_in("2002::/16")) embedded.push_back(Address::from_bytes(bytes.substr(2, 4)));
    if (address.is_in("2001::/32")) {  // Teredo inverts it.
        std::string client{bytes.substr(12)};
        for (char& byte : client) byte = static_cast<char>(~byte);
        embedded.push_back(Address::from_bytes(client));
    }
    return embedded;
}

Reach reach_of(const Address& address) {
    if (address.is_in(metadata_ranges)) return Reach::metadata;
    const bool is_routed = address.is_v4() || address.is_in("2000::/3") || address.is_in(translated);
    auto reach = is_routed && !address.is_in(special_ranges) ? Reach::everywhere : Reach::internal;
    for (const auto& embedded : embedded_ipv4(address)) reach = std::max(reach, reach_of(embedded));
    return reach;
}

bool is_loopback(const Address& address) {
    return address.is_in("127.0.0.0/8 0.0.0.0 ::/127");
}

bool is_metadata_name(std::string_view name) {
    return std::ranges::count(sys::split(metadata_names, " "), name) > 0;
}

}  // namespace agentbox::net
