#pragma once

#include <cstdint>
#include <string_view>

#include "base/protocol/cell_messages.hpp"

namespace agentbox::cell {

/// The other cells that this one is linked with, if any.
class PrivateNetwork {
public:
    /// Adds their names to the open `hosts` file, and lets agentbox-link reach this cell's network.
    void join(const protocol::JoinNetwork& network, sys::Fd linker, int hosts);

    /// Whether the bytes of a sockaddr name one of the linked cells.
    [[nodiscard]] bool has(std::string_view address) const;

private:
    std::uint32_t cells_ = 0;
};

}  // namespace agentbox::cell
