#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/protocol/plan.hpp"
#include "base/protocol/proxy_messages.hpp"
#include "base/sys/fd.hpp"

namespace agentbox::cell {

/// The ports on which the cell's proxy listens, at every address of the loopback.
///
/// A program's own server may want one, as nginx wants 80. So where init sees bind and connect, each port has
/// a spare. Init gives up the port, and from then on sends what is meant for the proxy to the spare.
class ProxyPorts {
public:
    explicit ProxyPorts(const protocol::CellPlan& plan);

    /// Appends the listeners to `sockets`, and describes them.
    protocol::Sockets hand_over(std::vector<sys::Fd>& sockets);

    [[nodiscard]] bool has(std::uint16_t port) const { return ports_.contains(port); }

    /// Lets the program have the port.
    void release(std::uint16_t port);

    /// Whether connections to the proxy on this port must go through `connect_to_spare`.
    [[nodiscard]] bool is_released(std::uint16_t port) const { return released_.contains(port); }

    /// Starts to connect a program's socket, without waiting. `address` is a sockaddr with a released port.
    /// Returns 0 or errno.
    [[nodiscard]] int connect_to_spare(int socket, std::string address) const;

    /// Once the proxy is gone, connections must be refused, and not wait in a listener that init holds.
    void close_own_copies() { copies_.clear(); }

private:
    std::set<std::uint16_t> ports_;
    std::set<std::uint16_t> released_;
    std::map<std::uint16_t, std::uint16_t> spares_;
    std::map<std::uint16_t, sys::Fd> copies_;
    std::vector<sys::Fd> listeners_;
};

}  // namespace agentbox::cell
