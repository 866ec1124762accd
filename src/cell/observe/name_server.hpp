#pragma once

#include <functional>
#include <list>
#include <string>

#include "base/net/dns.hpp"
#include "base/sys/fd.hpp"
#include "base/sys/poll_set.hpp"

namespace agentbox::cell {

/// The socket at which a cell's /etc/resolv.conf points. Binding it takes a capability.
sys::Fd bind_name_server();

/// Whether the bytes of a sockaddr name that socket.
bool is_name_server(std::string_view address);

/// Learns which names the program looks up, and says that none of them exists.
class NameServer {
public:
    /// `on_lookup` returns whether to answer. Without namespaces there is no socket.
    NameServer(sys::Fd socket, std::function<bool(const std::string&)> on_lookup)
        : socket_{std::move(socket)}, on_lookup_{std::move(on_lookup)} {}

    /// Returns a socket that reaches only this server, for a cell with no loopback of its own.
    sys::Fd connect();

    void watch(sys::PollSet& events);

    /// Handles the queries that are still waiting, whose senders may have gone.
    void drain();

private:
    /// False if nothing was waiting.
    bool serve(sys::Fd& socket);

    sys::Fd socket_;
    std::list<sys::Fd> connections_;
    std::function<bool(const std::string&)> on_lookup_;
    net::QueryPairs pairs_;
};

}  // namespace agentbox::cell
