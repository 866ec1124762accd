#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/plan.hpp"
#include "base/protocol/proxy_messages.hpp"
#include "base/sys/poll_set.hpp"

namespace agentbox::cell {

/// What a policy with a network or secrets adds to a cell: the sockets for the cell's proxy, the certificate
/// authority to trust, and the secrets' files.
class EgressSetup {
public:
    static bool is_needed_by(const protocol::CellPlan& plan) {
        return plan.has_secret_files || !plan.proxied_ports.empty();
    }

    /// It mounts and binds, so it needs capabilities.
    explicit EgressSetup(const protocol::CellPlan& plan);

    /// Init's own, writable view of what the program sees read-only.
    [[nodiscard]] int folder() const { return folder_.get(); }

    /// Gives the listeners to the cell's proxy, and installs its authority. Init keeps no copy of the
    /// listeners that rules need, so they close if the proxy dies.
    protocol::Trust connect_proxy(sys::Fd proxy);

    [[nodiscard]] bool is_proxied(std::uint16_t port) const { return ports_.contains(port); }

    /// Lets the program have a port on which the proxy listens, unless a rule needs it.
    void release_port(std::uint16_t port);

    void put_secret(const protocol::PutSecret& secret);

    /// Removes the secrets that have expired.
    void watch(sys::PollSet& events);

private:
    sys::Fd folder_;
    std::vector<sys::Fd> sockets_;
    std::set<std::uint16_t> ports_;
    std::map<std::uint16_t, sys::Fd> unneeded_listeners_;
    std::multimap<sys::Clock::time_point, std::pair<std::string, sys::Fd>> expiries_;
};

}  // namespace agentbox::cell
