#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/plan.hpp"
#include "base/protocol/proxy_messages.hpp"
#include "base/sys/poll_set.hpp"
#include "cell/init/proxy_ports.hpp"

namespace agentbox::cell {

/// What init put in a cell's root, and a snapshot leaves out.
struct Additions {
    std::set<std::string> paths;
    std::string text{};  ///< A program may have copied it to any file.
};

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

    /// Gives the listeners to the cell's proxy, and installs its authority.
    protocol::Trust connect_proxy(sys::Fd proxy);

    [[nodiscard]] ProxyPorts& ports() { return ports_; }

    /// Says where the authority may be in a writable root.
    void mark_additions(Additions& additions) const;

    void put_secret(const protocol::PutSecret& secret);

    /// Removes the secrets that have expired, and notices the end of the proxy.
    void watch(sys::PollSet& events);

private:
    void add_to_bundle(std::string_view certificates);

    sys::Fd folder_;
    sys::Fd name_server_;
    sys::Fd proxy_;  ///< It closes when the proxy ends.
    ProxyPorts ports_;
    bool adds_to_bundle_;
    std::string authority_;
    timespec bundle_changed_{};
    mode_t secret_mode_;  ///< Where there are several users, the secrets are for them all.
    std::multimap<sys::Clock::time_point, std::pair<std::string, sys::Fd>> expiries_;
};

}  // namespace agentbox::cell
