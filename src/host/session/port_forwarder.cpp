#include "host/session/port_forwarder.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <optional>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"

namespace agentbox::host {
namespace {

constexpr std::size_t most_tunnels = 64;  // Later connections wait their turn.

/// Asks sock_diag(7) about the TCP socket that has these two addresses.
std::optional<inet_diag_msg> find_socket(const sockaddr_in& own, const sockaddr_in& peer) {
    struct {
        nlmsghdr header;
        inet_diag_req_v2 body;
    } request{{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
              {.sdiag_family = AF_INET,
               .sdiag_protocol = IPPROTO_TCP,
               .idiag_states = ~0U,
               .id = {own.sin_port,
                      peer.sin_port,
                      {own.sin_addr.s_addr},
                      {peer.sin_addr.s_addr},
                      0,
                      {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
    struct {
        nlmsghdr header;
        inet_diag_msg body;
    } reply{};
    const sys::Fd kernel{::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG)};
    const bool is_answered = ::send(kernel.get(), &request, sizeof request, 0) == sizeof request &&
                             ::recv(kernel.get(), &reply, sizeof reply, 0) == sizeof reply &&
                             reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    return is_answered ? std::optional{reply.body} : std::nullopt;
}

/// All zero if the socket has no such address.
sockaddr_in address_by(decltype(::getsockname) ask, int socket) {
    sockaddr_in address{};
    socklen_t size = sizeof address;
    return ask(socket, reinterpret_cast<sockaddr*>(&address), &size) == 0 ? address : sockaddr_in{};
}

/// Whether this process's user made the other end of the connection. False if the kernel cannot tell.
bool is_from_own_user(int connection) {
    const auto client =
        find_socket(address_by(::getpeername, connection), address_by(::getsockname, connection));
    // If the client has gone, the kernel may return a listener instead. It reports a closed socket as root's.
    return client && client->idiag_state != TCP_LISTEN && client->idiag_uid == ::geteuid() &&
           (client->idiag_inode != 0 || client->idiag_uid != 0);
}

}  // namespace

PortForwarder::Listener PortForwarder::listen(std::uint16_t host_port) try {
    sys::Fd listener =
        sys::duplicate(sys::Fd{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)}.get());
    const sockaddr_in wanted{AF_INET, htons(host_port), {htonl(INADDR_LOOPBACK)}};
    const int on = 1;
    ::setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    const bool is_bound =
        ::bind(listener.get(), reinterpret_cast<const sockaddr*>(&wanted), sizeof wanted) == 0;
    sys::check(is_bound ? ::listen(listener.get(), SOMAXCONN) : -1, "listen on port {}", host_port);
    const auto address = address_by(::getsockname, listener.get());
    if (!find_socket(address, {}))
        throw HostError{
            "forward: this kernel cannot say who owns a connection, so other users could not be kept out; "
            "load its tcp_diag module"};
    return {std::move(listener), ntohs(address.sin_port)};
} catch (const std::system_error& error) {
    throw HostError{error.what()};
}

void PortForwarder::add(Listener listener, std::uint16_t cell_port) {
    const std::lock_guard lock{mutex_};
    if (!is_closed_) listeners_.emplace_back(std::move(listener.socket), cell_port);
}

void PortForwarder::drop_ended_connections() {
    tunnels_.remove_if([](const sys::Relay& tunnel) { return tunnel.is_over(); });
}

void PortForwarder::watch(sys::PollSet& events, protocol::ChannelToCell& cell) {
    for (auto& tunnel : tunnels_) tunnel.watch(events);
    if (tunnels_.size() >= most_tunnels) return;
    const std::lock_guard lock{mutex_};
    for (const auto& each : listeners_)
        events.watch(each.first.get(), POLLIN,
                     [this, &each, &cell] { accept(each.first.get(), each.second, cell); });
}

/// The cell never gets the connection itself, which is a socket of the host's network.
void PortForwarder::accept(int listener, std::uint16_t cell_port, protocol::ChannelToCell& cell) try {
    sys::Fd connection = sys::duplicate(sys::Fd{::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)}.get());
    if (!is_from_own_user(connection.get())) return;
    sys::set_no_delay(connection.get());
    auto [ours, theirs] = sys::make_socket_pair();
    cell.post(protocol::OpenTunnel{cell_port}, protocol::descriptor_list(std::move(theirs)));
    tunnels_.emplace_back(std::move(connection), std::move(ours));
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the client sees its connection close.
}

void PortForwarder::close() {
    tunnels_.clear();
    const std::lock_guard lock{mutex_};
    listeners_.clear();
    is_closed_ = true;
}

}  // namespace agentbox::host
