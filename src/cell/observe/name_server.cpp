#include "cell/observe/name_server.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>

#include "base/sys/check.hpp"

namespace agentbox::cell {
namespace {

constexpr std::size_t most_connections = 16;
constexpr int most_drained = 1024;  // More than a socket's buffer holds.

sockaddr_in own_address() {
    return {.sin_family = AF_INET, .sin_port = htons(53), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

}  // namespace

sys::Fd bind_name_server() {
    sys::Fd socket{sys::check(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make the name server")};
    const auto address = own_address();
    sys::check(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
               "bind the name server");
    return socket;
}

bool is_name_server(std::string_view address) {
    const auto own = own_address();
    return address.starts_with({reinterpret_cast<const char*>(&own), offsetof(sockaddr_in, sin_zero)});
}

sys::Fd NameServer::connect() {
    std::array<int, 2> ends{};
    sys::check(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()),
               "connect to the name server");
    connections_.emplace_back(ends[0]);
    return sys::Fd{ends[1]};
}

void NameServer::watch(sys::PollSet& events) {
    while (connections_.size() > most_connections) {
        serve(connections_.front());
        connections_.pop_front();
    }
    connections_.remove_if([](const sys::Fd& each) { return !each; });
    events.watch(socket_.get(), POLLIN, [this] { serve(socket_); });
    for (auto& each : connections_) events.watch(each.get(), POLLIN, [this, &each] { serve(each); });
}

void NameServer::drain() {
    const auto empty = [this](sys::Fd& socket) {
        for (int left = most_drained; left > 0 && socket && serve(socket);) --left;
    };
    empty(socket_);
    for (auto& each : connections_) empty(each);
}

bool NameServer::serve(sys::Fd& socket) {
    const bool is_connection = &socket != &socket_;
    std::array<char, 512> bytes;  // NOLINT(*-member-init)
    sockaddr_in sender{};
    socklen_t sender_size = sizeof sender;
    auto* peer = is_connection ? nullptr : reinterpret_cast<sockaddr*>(&sender);
    const auto size = ::recvfrom(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT, peer,
                                 is_connection ? nullptr : &sender_size);
    if (is_connection && (size == 0 || (size < 0 && errno != EAGAIN))) socket.close();
    if (size < 0 || !socket) return false;

    const auto query = net::parse_query({bytes.data(), static_cast<std::size_t>(size)});
    if (!query) return true;
    if (pairs_.is_second_half(*query) || on_lookup_(query->name)) {
        ::sendto(socket.get(), query->no_such_name.data(), query->no_such_name.size(),
                 MSG_DONTWAIT | MSG_NOSIGNAL, peer, is_connection ? 0 : sender_size);
    }
    return true;
}

}  // namespace agentbox::cell
