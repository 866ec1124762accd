#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>

#include "base/protocol/cell_messages.hpp"

// Between the host and agentbox-link, which joins the networks of several cells.
namespace agentbox::protocol {

inline constexpr std::size_t most_linked_cells = 16;

/// The IPv4 address of a linked cell, in the host's byte order. The first is 10.89.0.2.
constexpr std::uint32_t linked_address(std::size_t cell) {
    return 0x0A59'0002 + static_cast<std::uint32_t>(cell);
}

inline std::string linked_address_text(std::size_t cell) {
    return "10.89.0." + std::to_string(linked_address(cell) & 0xFFU);
}

/// Carries a socket for each cell, on which its init sends Ready with a netlink socket of the cell's network.
struct LinkCells {
    std::uint32_t count = 0;
    AGENTBOX_FIELDS(count)
};

using FromLinker = std::variant<Ready, Failure>;

}  // namespace agentbox::protocol
