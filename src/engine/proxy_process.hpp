#pragma once

#include "protocol/proxy_messages.hpp"

namespace agentbox::engine {

/// agentbox-proxy, for the engine's thread. One that is lost is started again for the next cell.
class ProxyProcess {
public:
    /// Returns once it is ready. Throws PolicyError or HostError.
    explicit ProxyProcess(protocol::ProxyPlan plan);
    ProxyProcess(const ProxyProcess&) = delete;
    ProxyProcess& operator=(const ProxyProcess&) = delete;
    ProxyProcess(ProxyProcess&&) = delete;
    ProxyProcess& operator=(ProxyProcess&&) = delete;
    ~ProxyProcess() { stop(); }

    struct Gate {
        sys::Fd for_host;
        sys::Fd for_init;
    };
    Gate open_gate();

    void watch(sys::PollSet& events);
    void stop();

private:
    void start();
    void hear();

    protocol::ProxyPlan plan_;
    sys::Fd handle_;
    protocol::Channel<protocol::ToProxy, protocol::FromProxy> channel_{sys::Fd{}, protocol::Peer::hostile};
};

}  // namespace agentbox::engine
