#pragma once

#include <mutex>

#include "base/net/address.hpp"
#include "base/sys/fd.hpp"

namespace agentbox::egress {

/// Tells which addresses lead to this host itself. It asks the kernel's routes each time, so it also knows an
/// address that was added later, and a range that is delivered here without being on an interface.
class OwnAddresses {
public:
    /// Construct this before the cell's proxy is confined, after which it cannot open a netlink socket.
    OwnAddresses();

    /// Any thread may ask. Throws std::system_error if the kernel does not answer.
    [[nodiscard]] bool contains(const net::Address& address) const;

private:
    [[nodiscard]] bool is_routed_here(const net::Address& address) const;

    sys::Fd routes_;
    mutable std::mutex mutex_;
};

}  // namespace agentbox::egress
