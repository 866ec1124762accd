#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace agentbox::net {

/// An internet address. IPv4 is held as IPv6 maps it, so each address has one form.
class Address {
public:
    /// Only four decimal numbers, or IPv6 with no zone.
    static std::optional<Address> parse(std::string_view text);

    /// From 4 or 16 bytes in network order.
    static Address from_bytes(std::string_view bytes);

    [[nodiscard]] bool is_v4() const;
    [[nodiscard]] std::string_view bytes() const;
    [[nodiscard]] std::string to_text() const;

    /// `ranges` are like "10.0.0.0/8 ::1".
    [[nodiscard]] bool is_in(std::string_view ranges) const;

    bool operator==(const Address&) const = default;

private:
    std::array<char, 16> bytes_{};
};

struct Endpoint {
    Address address;
    std::uint16_t port = 0;
};

/// Parses the bytes of a sockaddr. Returns nothing unless it is IPv4 or IPv6.
std::optional<Endpoint> parse_endpoint(std::string_view socket_address);
std::string to_socket_address(const Endpoint& endpoint);

/// "host:port", with brackets around an IPv6 address.
std::string with_port(std::string_view host, std::uint16_t port);

/// The IPv4 addresses that an IPv6 one leads to, through a translator or a tunnel.
std::vector<Address> embedded_ipv4(const Address& address);

enum class Reach : std::uint8_t { everywhere, internal, metadata };

/// An IPv6 address that embeds an IPv4 one is at least as restricted as that.
Reach reach_of(const Address& address);

bool is_loopback(const Address& address);
bool is_metadata_name(std::string_view name);

}  // namespace agentbox::net
