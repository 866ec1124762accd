#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/protocol/cell_messages.hpp"

namespace agentbox::cell {

/// The other cells that this one is linked with, if any.
class PrivateNetwork {
public:
    /// Adds their names to the open `hosts` file, and lets agentbox-link reach this cell's network.
    void join(const protocol::JoinNetwork& network, sys::Fd linker, int hosts);

    /// Whether the bytes of a sockaddr name one of the linked cells.
    [[nodiscard]] bool has(std::string_view address) const;

    /// /etc/hosts has no IPv6 address for these names, so some programs go on to ask the name server.
    [[nodiscard]] bool has_name(const std::string& name) const {
        return std::ranges::count(names_, name) > 0;
    }

    /// What `join` added to /etc/hosts.
    [[nodiscard]] const std::string& hosts() const { return hosts_; }

private:
    std::string hosts_;
    std::vector<std::string> names_;
    std::uint32_t cells_ = 0;
};

}  // namespace agentbox::cell
