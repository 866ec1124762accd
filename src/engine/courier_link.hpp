#pragma once

#include <agentbox/sandbox.hpp>

#include "protocol/courier_messages.hpp"

namespace agentbox::engine {

/// The host's end of agentbox-courier. Destroying this does not wait: the courier finishes by itself.
class CourierLink {
public:
    /// Throws if a destination could never work.
    explicit CourierLink(const Options& options);
    CourierLink(const CourierLink&) = delete;
    CourierLink& operator=(const CourierLink&) = delete;
    CourierLink(CourierLink&&) = delete;
    CourierLink& operator=(CourierLink&&) = delete;
    ~CourierLink() { hang_up(); }

    /// Starts another courier if this one is gone or stuck. Throws if that fails too.
    void hand_over(const protocol::Incident& incident);

private:
    void start();
    bool try_send(const protocol::ToCourier& message);
    void hang_up();

    protocol::Destinations destinations_;
    protocol::Channel<protocol::ToCourier, protocol::FromCourier> channel_{sys::Fd{},
                                                                           protocol::Peer::trusted};
};

}  // namespace agentbox::engine
