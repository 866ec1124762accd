#pragma once

#include <poll.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/protocol/wire.hpp"
#include "base/sys/fd.hpp"
#include "base/sys/poll_set.hpp"

namespace agentbox::protocol {

/// A hostile peer may send only small frames, and no descriptors.
enum class Peer : bool { hostile, trusted };

/// Streams and files travel in pieces of at most this size.
inline constexpr std::size_t chunk_size = std::size_t{64} * 1024;

/// MSG_PROBE. A Unix socket ignores this flag and UDP sends nothing with it, so a cell's filter need not
/// notify init of such a sendmsg. A worker relies on that to send init the listener, without which init could
/// not answer.
inline constexpr int unobserved_send = 0x10;

/// Length-prefixed frames on a stream socket, or a non-blocking port. Only `drain` and `await_frame` block.
class FrameSocket {
public:
    FrameSocket(sys::Fd socket, Peer peer) : socket_{std::move(socket)}, peer_{peer} {}

    [[nodiscard]] int fd() const { return socket_.get(); }
    [[nodiscard]] std::size_t unsent() const { return unsent_; }

    /// What to poll for.
    [[nodiscard]] int events() const { return POLLIN | (unsent_ > 0 ? POLLOUT : 0); }

    /// Sends as much as the socket will take. If the peer is gone the rest is dropped, and `fill` returns
    /// false.
    void flush();
    void drain();

    /// Reads what has arrived. Returns false at the end of the stream.
    bool fill();

    /// Descriptors arrive with their frame or before it, and are taken in order.
    sys::Fd take_descriptor();

    sys::Fd release() { return std::move(socket_); }

protected:
    template <class Message>
    void post_frame(const Message& message, std::vector<sys::Fd> descriptors) {
        std::string& bytes = begin_frame(std::move(descriptors));
        const auto start = bytes.size();
        encode(message, bytes);
        end_frame(start);
    }

    /// The view lasts until the next `fill`.
    std::optional<std::string_view> next_frame();
    std::optional<std::string_view> await_frame();

private:
    struct Outgoing {
        std::string bytes;
        std::size_t sent = 0;
        std::vector<sys::Fd> descriptors;
    };

    std::string& begin_frame(std::vector<sys::Fd> descriptors);
    void end_frame(std::size_t start);
    void make_room();

    sys::Fd socket_;
    Peer peer_;
    std::vector<Outgoing> outgoing_;
    std::size_t unsent_ = 0;
    std::vector<char> incoming_;
    std::size_t consumed_ = 0;
    std::size_t received_ = 0;
    std::vector<sys::Fd> descriptors_;
};

/// One end of a socket with typed messages. A string_view in a received message lasts until the next `fill`.
template <class Sent, class Received>
class Channel : public FrameSocket {
public:
    using FrameSocket::FrameSocket;

    void post(const Sent& message, std::vector<sys::Fd> descriptors = {}) {
        post_frame(message, std::move(descriptors));
    }

    /// Posts, and blocks until all is sent.
    void send(const Sent& message, std::vector<sys::Fd> descriptors = {}) {
        post(message, std::move(descriptors));
        drain();
    }

    std::optional<Received> next() { return decoded(next_frame()); }

    /// Blocks for a message. Returns nothing at the end of the stream.
    std::optional<Received> await() { return decoded(await_frame()); }

private:
    static std::optional<Received> decoded(std::optional<std::string_view> frame) {
        if (!frame) return std::nullopt;
        return decode<Received>(*frame);
    }
};

template <class... Descriptors>
std::vector<sys::Fd> descriptor_list(Descriptors... descriptors) {
    std::vector<sys::Fd> list;
    (list.push_back(std::move(descriptors)), ...);
    return list;
}

}  // namespace agentbox::protocol
