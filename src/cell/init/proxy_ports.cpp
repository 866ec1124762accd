#include "cell/init/proxy_ports.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <chrono>
#include <thread>

#include "base/net/address.hpp"
#include "base/sys/check.hpp"
#include "base/sys/poll_set.hpp"

namespace agentbox::cell {
namespace {

constexpr std::uint16_t first_spare = 63'100;  // Above the ports that the kernel picks by itself.

enum class Reuse : bool { no, yes };

sys::Fd try_bind_all_addresses(std::uint16_t port, Reuse reuse) {
    sys::Fd socket{::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};  // It takes IPv4 too.
    const auto any = net::Address::from_bytes(std::string(socket ? sizeof(in6_addr) : sizeof(in_addr), '\0'));
    if (!socket) socket = sys::Fd{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    const int on = reuse == Reuse::yes ? 1 : 0;
    ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    const auto address = net::to_socket_address({any, port});
    const bool is_bound =
        ::bind(socket.get(), reinterpret_cast<const sockaddr*>(address.data()), address.size()) == 0;
    return is_bound ? std::move(socket) : sys::Fd{};
}

sys::Fd listen_on(std::uint16_t port) {
    // Connections inherit SO_REUSEADDR, so they do not keep a server from binding a released port.
    sys::Fd socket = try_bind_all_addresses(port, Reuse::yes);
    sys::check(socket.get(), "bind the cell's port {}", port);
    // A linked cell, whose packets come in on another device, must find no proxy here.
    constexpr std::string_view loopback = "lo";
    sys::check(::setsockopt(socket.get(), SOL_SOCKET, SO_BINDTODEVICE, loopback.data(), loopback.size()),
               "keep the cell's port {} to its loopback", port);
    sys::check(::listen(socket.get(), SOMAXCONN), "listen on the cell's port {}", port);
    return socket;
}

}  // namespace

ProxyPorts::ProxyPorts(const protocol::CellPlan& plan)
    : ports_{plan.proxied_ports.begin(), plan.proxied_ports.end()} {
    auto spare = first_spare;
    for (const auto port : ports_) {
        listeners_.push_back(listen_on(port));
        if (!plan.observe.enabled) continue;
        copies_[port] = sys::duplicate(listeners_.back().get());
        while (ports_.contains(spare)) ++spare;
        listeners_.push_back(listen_on(spare));
        spares_[port] = spare++;
    }
}

protocol::Sockets ProxyPorts::hand_over(std::vector<sys::Fd>& sockets) {
    protocol::Sockets description;
    for (const auto port : ports_)
        description.ports.insert(description.ports.end(), 1 + spares_.count(port), port);
    for (auto& listener : std::exchange(listeners_, {})) sockets.push_back(std::move(listener));
    return description;
}

/// A listener that is shut down still holds its port, so this waits until the cell's proxy has closed it too.
void ProxyPorts::release(std::uint16_t port) {
    const auto listener = copies_.find(port);
    if (listener == copies_.end()) return;
    ::shutdown(listener->second.get(), SHUT_RDWR);
    copies_.erase(listener);
    released_.insert(port);
    const auto deadline = sys::Clock::now() + std::chrono::seconds{1};
    while (!try_bind_all_addresses(port, Reuse::no) && sys::Clock::now() < deadline)
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
}

int ProxyPorts::connect_to_spare(int socket, std::string address) const {
    static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
    in_port_t port = 0;
    address.copy(reinterpret_cast<char*>(&port), sizeof port, offsetof(sockaddr_in, sin_port));
    port = htons(spares_.at(ntohs(port)));
    address.replace(offsetof(sockaddr_in, sin_port), sizeof port, reinterpret_cast<const char*>(&port),
                    sizeof port);

    const int flags = sys::check(::fcntl(socket, F_GETFL), "read a socket's flags");
    ::fcntl(socket, F_SETFL, flags | O_NONBLOCK);
    const int error =
        ::connect(socket, reinterpret_cast<const sockaddr*>(address.data()), address.size()) == 0 ? 0 : errno;
    ::fcntl(socket, F_SETFL, flags);
    return error;
}

}  // namespace agentbox::cell
