#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>

#include "base/protocol/cell_messages.hpp"
#include "base/protocol/proxy_messages.hpp"
#include "base/protocol/spawner_messages.hpp"
#include "cell/walls/confine.hpp"
#include "levels/guest/bridge.hpp"

// The one channel between a microVM and its outer cell. Stream 0 is the cell's own socket. Each step and
// tunnel gets an even number from the outside, and each connection to the proxy an odd one from the guest.
namespace agentbox::levels::vm {

using StreamId = std::uint64_t;

/// A guest's first message.
struct Booted {
    AGENTBOX_FIELDS()
};

struct Setup {
    protocol::Plan plan;
    protocol::CellSpec spec;
    std::string entropy;
    AGENTBOX_FIELDS(plan, spec, entropy)
};

/// The host's clock. A guest asks for it by sending an empty one.
struct Time {
    std::int64_t nanoseconds = 0;
    AGENTBOX_FIELDS(nanoseconds)
};

struct Open {
    StreamId stream = 0;
    std::string address;  ///< The sockaddr that a program connected to.
    AGENTBOX_FIELDS(stream, address)
};

struct Data {
    StreamId stream = 0;
    std::string_view bytes;
    AGENTBOX_FIELDS(stream, bytes)
};

struct Taken {
    StreamId stream = 0;
    std::uint32_t bytes = 0;
    AGENTBOX_FIELDS(stream, bytes)
};

struct End {
    StreamId stream = 0;
    bool of_reading = false;  ///< Otherwise, of writing.
    AGENTBOX_FIELDS(stream, of_reading)
};

/// A query to the name server, or its answer.
struct Datagram {
    std::string client;
    std::string_view bytes;
    AGENTBOX_FIELDS(client, bytes)
};

using Message = std::variant<Setup, Time, Open, Data, Taken, End, Datagram, protocol::Trust,
                             protocol::GuestReport, Booted>;
using Channel = protocol::Channel<Message, Message>;

}  // namespace agentbox::levels::vm

namespace agentbox::levels {

/// The outer cell's init. All that comes from the guest is hostile.
void bridge_to_microvm(const BridgePlan& plan, cell::CellResources resources,
                       protocol::ChannelFromCell& host);

/// The VM's first process. It has a spawner build the usual cell, and is that cell's host and its proxy.
[[noreturn]] void run_microvm_init(const std::function<void()>& run_spawner);

/// Converts a secret's expiry to the time left (-1), or back (+1), since each kernel has its own clock.
inline void shift_expiry(protocol::ToCell& message, int sign) {
    auto* secret = std::get_if<protocol::PutSecret>(&message);
    if (secret != nullptr && secret->expiry)
        *secret->expiry += sign * std::chrono::nanoseconds{sys::Clock::now().time_since_epoch()}.count();
}

}  // namespace agentbox::levels
