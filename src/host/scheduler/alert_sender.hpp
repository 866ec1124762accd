#pragma once

#include <agentbox/sandbox.hpp>

#include "base/protocol/alert_messages.hpp"

namespace agentbox::host {

/// The host's end of agentbox-alerts. The destructor does not wait, since the helper finishes by itself.
class AlertSender {
public:
    /// Throws if a destination could never work.
    explicit AlertSender(const Options& options);
    AlertSender(const AlertSender&) = delete;
    AlertSender& operator=(const AlertSender&) = delete;
    AlertSender(AlertSender&&) = delete;
    AlertSender& operator=(AlertSender&&) = delete;
    ~AlertSender() { hang_up(); }

    /// Starts another helper if this one is gone or stuck. Throws if that fails too.
    void hand_over(const protocol::Incident& incident);

private:
    void start();
    bool try_send(const protocol::ToAlerts& message);
    void hang_up();

    protocol::Destinations destinations_;
    protocol::Channel<protocol::ToAlerts, protocol::FromAlerts> channel_{sys::Fd{}, protocol::Peer::trusted};
};

}  // namespace agentbox::host
