#include "helpers/proxy/pump.hpp"

#include <array>

namespace agentbox::egress {
namespace {

/// Does one read or write. Returns false if it would block.
bool advance(Flow& flow, std::size_t& sent, std::string& buffer, short& from_events, short& to_events) {
    if (flow.has_ended) return false;
    if (sent < flow.unsent.size()) {
        const auto count = flow.to.try_write(std::string_view{flow.unsent}.substr(sent), to_events);
        sent += count.value_or(0);
        return count.has_value();
    }
    const auto count = flow.from.try_read(buffer, from_events);
    if (!count) return false;
    flow.has_ended = *count == 0;
    if (flow.has_ended) flow.to.finish();
    flow.unsent = flow.filter({buffer.data(), *count});
    sent = 0;
    return true;
}

}  // namespace

void pump(Flow up, Flow down, const Halt& halt) {
    std::string buffer(std::size_t{64} * 1024, '\0');
    std::array<std::size_t, 2> sent{};
    while (!up.has_ended || !down.has_ended) {
        std::array<pollfd, 2> sockets{{{up.from.fd(), 0, 0}, {up.to.fd(), 0, 0}}};
        auto& [near, far] = sockets;
        const bool went_up = advance(up, sent[0], buffer, near.events, far.events);
        if (advance(down, sent[1], buffer, far.events, near.events) || went_up) continue;
        for (auto& socket : sockets) socket.fd = socket.events == 0 ? -1 : socket.fd;
        halt.wait(sockets);
    }
}

}  // namespace agentbox::egress
