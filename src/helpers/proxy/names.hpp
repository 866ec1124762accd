#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/net/dns.hpp"
#include "helpers/proxy/desk.hpp"

namespace agentbox::egress {

/// A cell's name server. It gives each name an address of its own inside the cell, and makes no real look-up.
class Names {
public:
    Names(Desk& desk, sys::Fd socket) : desk_{desk}, socket_{std::move(socket)} {}

    [[nodiscard]] int fd() const { return socket_.get(); }

    /// Answers one query. Returns false if none was waiting.
    bool serve();

    /// The name that was given this address, or else the address itself.
    [[nodiscard]] std::string host_at(const net::Address& address) const;

private:
    std::optional<net::Address> alias_for(const std::string& name);

    Desk& desk_;
    sys::Fd socket_;
    std::map<std::string, net::Address> aliases_;
    std::map<std::string, std::string> names_;
    net::QueryPairs pairs_;
};

}  // namespace agentbox::egress
