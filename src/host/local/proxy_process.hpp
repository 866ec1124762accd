#pragma once

#include "base/launcher/resident_helper.hpp"
#include "base/protocol/proxy_messages.hpp"

namespace agentbox::host {

/// agentbox-proxy, for one policy.
class ProxyProcess : public launcher::ResidentHelper<protocol::ToProxy, protocol::FromProxy> {
public:
    explicit ProxyProcess(protocol::ProxyPlan plan)
        : ResidentHelper{"agentbox-proxy", std::move(plan), "OpenSSL 3, RE2 and zlib"} {}

    struct Gate {
        sys::Fd for_host;
        sys::Fd for_init;
    };

    Gate open_gate() {
        auto [for_host, to_host] = sys::make_socket_pair();
        auto [for_init, to_init] = sys::make_socket_pair();
        hand_over(protocol::StartCellProxy{},
                  protocol::descriptor_list(std::move(to_host), std::move(to_init)));
        return {std::move(for_host), std::move(for_init)};
    }
};

}  // namespace agentbox::host
