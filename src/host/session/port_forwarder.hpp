#pragma once

#include <cstdint>
#include <list>
#include <mutex>

#include "base/protocol/cell_messages.hpp"
#include "base/sys/fd.hpp"
#include "base/sys/poll_set.hpp"
#include "base/sys/relay.hpp"

namespace agentbox::host {

/// Joins ports of the host's loopback to ports of a session's cell. Only this process's user can connect.
class PortForwarder {
public:
    struct Listener {
        sys::Fd socket;
        std::uint16_t port = 0;
    };

    /// For port 0, the kernel chooses a free one. Throws HostError.
    static Listener listen(std::uint16_t host_port);

    /// For any thread. It takes effect at the scheduler's next turn.
    void add(Listener listener, std::uint16_t cell_port);

    // For the scheduler's thread.
    [[nodiscard]] bool has_connections() const { return !tunnels_.empty(); }
    void drop_ended_connections();
    void watch(sys::PollSet& events, protocol::ChannelToCell& cell);
    void close();

private:
    void accept(int listener, std::uint16_t cell_port, protocol::ChannelToCell& cell);

    std::list<sys::Relay> tunnels_;
    std::mutex mutex_;
    std::list<std::pair<sys::Fd, std::uint16_t>> listeners_;  ///< Each with its port in the cell.
    bool is_closed_ = false;
};

}  // namespace agentbox::host
