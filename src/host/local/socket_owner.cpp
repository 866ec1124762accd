#include "host/local/socket_owner.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <optional>

#include <agentbox/error.hpp>

#include "base/sys/fd.hpp"

namespace agentbox::host {
namespace {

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

/// All zero if there is none.
sockaddr_in address_by(decltype(::getsockname) ask, int socket) {
    sockaddr_in address{};
    socklen_t size = sizeof address;
    return ask(socket, reinterpret_cast<sockaddr*>(&address), &size) == 0 ? address : sockaddr_in{};
}

}  // namespace

bool is_from_own_user(int connection) {
    const auto client =
        find_socket(address_by(::getpeername, connection), address_by(::getsockname, connection));
    // The kernel answers with a listener if the client has gone, and calls a closed socket root's.
    return client && client->idiag_state != TCP_LISTEN && client->idiag_uid == ::geteuid() &&
           (client->idiag_inode != 0 || client->idiag_uid != 0);
}

void require_socket_owners(int listener) {
    if (!find_socket(address_by(::getsockname, listener), {}))
        throw HostError{
            "forward: this kernel cannot say who owns a connection, so other users could not be kept out; "
            "load its tcp_diag module"};
}

}  // namespace agentbox::host
