#include "base/sys/relay.hpp"

#include <sys/socket.h>

#include <cerrno>

namespace agentbox::sys {

void Relay::watch(PollSet& events) {
    for (const std::size_t index : {0, 1}) {
        Side& from = sides_.at(index);
        const Side& to = sides_.at(1 - index);
        if (from.has_ended) continue;
        const bool reads = from.unsent.empty();
        events.watch((reads ? from : to).socket.get(), reads ? POLLIN : POLLOUT,
                     [this, &from, &to] { pass(from, to); });
    }
}

void Relay::pass(Side& from, const Side& to) {
    if (from.unsent.empty()) {
        std::array<char, 65'536> buffer;  // NOLINT(*-member-init)
        const auto count = ::recv(from.socket.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
        broken_ = broken_ || (count < 0 && errno != EAGAIN);
        from.has_ended = count == 0;
        if (from.has_ended) ::shutdown(to.socket.get(), SHUT_WR);
        if (count <= 0) return;
        from.unsent.assign(buffer.data(), count);
    }
    const auto sent =
        ::send(to.socket.get(), from.unsent.data(), from.unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    broken_ = broken_ || (sent < 0 && errno != EAGAIN);
    if (sent > 0) from.unsent.erase(0, sent);
}

}  // namespace agentbox::sys
