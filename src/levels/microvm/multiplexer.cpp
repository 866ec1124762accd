#include "levels/microvm/multiplexer.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>

namespace agentbox::levels {
namespace {

constexpr std::size_t most_unsent_on_channel = 4 * Multiplexer::window;

}  // namespace

void Multiplexer::attach(vm::StreamId id, sys::Fd socket) {
    if (!socket || !has_room()) {
        for (const bool of_reading : {false, true}) channel_.post(vm::End{id, of_reading});
        return;
    }
    const auto [entry, is_new] = streams_.try_emplace(id, Stream{std::move(socket)});
    if (!is_new) throw protocol::ProtocolError{"a stream that is already open"};
    read(id, entry->second);
}

void Multiplexer::watch(sys::PollSet& events) {
    channel_.flush();
    if (channel_.unsent() > 64 * most_unsent_on_channel)
        throw protocol::ProtocolError{"requests, without reading the replies"};
    std::erase_if(streams_,
                  [](const auto& entry) { return !entry.second.is_reading && !entry.second.is_writing; });
    if (is_open_) events.watch(channel_.fd(), channel_.events(), [this] { read_channel(); });
    for (auto& entry : streams_) {
        const Stream& stream = entry.second;
        if (stream.is_reading && stream.credit > 0 && channel_.unsent() < most_unsent_on_channel)
            events.watch(stream.socket.get(), POLLIN, [this, &entry] { read(entry.first, entry.second); });
        if (!stream.unwritten.empty())
            events.watch(stream.socket.get(), POLLOUT, [this, &entry] { write(entry.first, entry.second); });
    }
}

void Multiplexer::read_channel() {
    is_open_ = channel_.fill();
    while (const auto message = channel_.next()) accept(*message);
    if (is_open_) return;
    for (auto& [id, stream] : streams_) {
        stream.is_reading = false;
        stream.peer_has_ended = true;
        write(id, stream);
    }
}

void Multiplexer::accept(const vm::Message& message) {
    const auto on_stream = [this](vm::StreamId id, auto change) {
        const auto found = streams_.find(id);
        if (found == streams_.end()) return;
        change(found->second);
        write(id, found->second);
    };
    if (const auto* data = std::get_if<vm::Data>(&message)) {
        on_stream(data->stream, [&](Stream& stream) {
            if (stream.is_writing) stream.unwritten += data->bytes;
            if (stream.unwritten.size() > window) throw protocol::ProtocolError{"more than its window"};
        });
    } else if (const auto* taken = std::get_if<vm::Taken>(&message)) {
        on_stream(taken->stream,
                  [&](Stream& stream) { stream.credit = std::min(stream.credit + taken->bytes, window); });
    } else if (const auto* end = std::get_if<vm::End>(&message)) {
        on_stream(end->stream, [&](Stream& stream) {
            stream.is_reading = stream.is_reading && !end->of_reading;
            stream.peer_has_ended = stream.peer_has_ended || !end->of_reading;
        });
    } else {
        on_other_(message);
    }
}

void Multiplexer::read(vm::StreamId id, Stream& stream) {
    if (!stream.is_reading) return;
    std::array<char, protocol::chunk_size> buffer;  // NOLINT(*-member-init)
    const auto count =
        ::recv(stream.socket.get(), buffer.data(), std::min(stream.credit, buffer.size()), MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) return;
    if (before_sending_) before_sending_(id);
    stream.is_reading = count > 0;
    if (!stream.is_reading) return channel_.post(vm::End{id, false});
    stream.credit -= count;
    channel_.post(vm::Data{id, {buffer.data(), static_cast<std::size_t>(count)}});
}

void Multiplexer::write(vm::StreamId id, Stream& stream) {
    if (!stream.is_writing) return;
    const auto count = stream.unwritten.empty()
                           ? 0
                           : ::send(stream.socket.get(), stream.unwritten.data(), stream.unwritten.size(),
                                    MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && errno == EAGAIN) return;
    if (count < 0) {
        stream.unwritten.clear();
        stream.is_writing = false;
        return channel_.post(vm::End{id, true});
    }
    stream.unwritten.erase(0, count);
    stream.taken += count;
    if (stream.taken >= window / 4)
        channel_.post(vm::Taken{id, static_cast<std::uint32_t>(std::exchange(stream.taken, 0))});
    stream.is_writing = !stream.peer_has_ended || !stream.unwritten.empty();
    if (!stream.is_writing) ::shutdown(stream.socket.get(), SHUT_WR);
}

}  // namespace agentbox::levels
