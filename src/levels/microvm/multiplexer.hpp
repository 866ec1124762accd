#pragma once

#include <functional>
#include <map>

#include "levels/microvm/microvm.hpp"

namespace agentbox::levels {

/// Carries many stream sockets over one channel. Each has a window, so one that is not read holds up no
/// other.
class Multiplexer {
public:
    static constexpr std::size_t window = 4 * protocol::chunk_size;
    static constexpr std::size_t most_streams = 4096;

    /// `on_other` gets each message that is not a stream's traffic. `before_sending` is called between the
    /// reading of a stream and the sending of what was read.
    Multiplexer(vm::Channel& channel, std::function<void(const vm::Message&)> on_other,
                std::function<void(vm::StreamId)> before_sending = {})
        : channel_{channel}, on_other_{std::move(on_other)}, before_sending_{std::move(before_sending)} {}

    /// With no socket, the stream is refused.
    void attach(vm::StreamId id, sys::Fd socket);
    void watch(sys::PollSet& events);

    [[nodiscard]] bool has_room() const { return streams_.size() < most_streams; }

private:
    struct Stream {
        sys::Fd socket;
        std::string unwritten{};
        std::size_t credit = window;
        std::size_t taken = 0;  ///< Bytes written to the socket and not yet acknowledged.
        bool is_reading = true;
        bool is_writing = true;
        bool peer_has_ended = false;  ///< The other side will send no more.
    };

    void read_channel();
    void accept(const vm::Message& message);
    void read(vm::StreamId id, Stream& stream);
    void write(vm::StreamId id, Stream& stream);

    vm::Channel& channel_;
    std::function<void(const vm::Message&)> on_other_;
    std::function<void(vm::StreamId)> before_sending_;
    // Highest first, so that a connection is forwarded before the exit that follows it.
    std::map<vm::StreamId, Stream, std::greater<>> streams_;
    bool is_open_ = true;
};

}  // namespace agentbox::levels
