#include "cell/walls/loopback.hpp"

#include <linux/rtnetlink.h>
#include <netlink/netlink.h>

#include <array>
#include <cstdint>
#include <memory>

#include <agentbox/error.hpp>

#include "base/sys/format.hpp"

namespace agentbox::cell {
namespace {

constexpr int loopback_index = 1;     // The same in every namespace.
constexpr unsigned interface_up = 1;  // IFF_UP, whose headers clash with libnl's.

void check_netlink(int result) {
    if (result < 0)
        throw HostError{sys::format("cannot bring up the cell's loopback: {}", ::nl_geterror(result))};
}

auto open_routing_socket() {
    std::unique_ptr<nl_sock, void (*)(nl_sock*)> socket{::nl_socket_alloc(), ::nl_socket_free};
    check_netlink(socket ? ::nl_connect(socket.get(), NETLINK_ROUTE) : -NLE_NOMEM);
    return socket;
}

/// With only 127.0.0.1, glibc takes the cell to have no IPv4, and a look-up with AI_ADDRCONFIG finds nothing.
int add_address_of_host_name(nl_sock* socket) {
    struct {
        ifaddrmsg address{AF_INET, 8, 0, RT_SCOPE_HOST, loopback_index};
        rtattr attribute{RTA_LENGTH(4), IFA_LOCAL};
        std::array<std::uint8_t, 4> bytes{127, 0, 1, 1};
    } request;
    const int sent = ::nl_send_simple(socket, RTM_NEWADDR, NLM_F_CREATE, &request, sizeof request);
    return sent < 0 ? sent : ::nl_wait_for_ack(socket);
}

/// Every address of the family then leads to the loopback, and still nowhere else.
int route_all_to_loopback(nl_sock* socket, unsigned char family) {
    struct {
        rtmsg route{};
        rtattr attribute{RTA_LENGTH(sizeof(int)), RTA_OIF};
        int index = loopback_index;
    } request{{.rtm_family = family,
               .rtm_table = RT_TABLE_LOCAL,
               .rtm_protocol = RTPROT_BOOT,
               .rtm_scope = RT_SCOPE_HOST,
               .rtm_type = RTN_LOCAL}};
    const int sent = ::nl_send_simple(socket, RTM_NEWROUTE, NLM_F_CREATE, &request, sizeof request);
    return sent < 0 ? sent : ::nl_wait_for_ack(socket);
}

}  // namespace

void try_adding_address_of_host_name() {
    add_address_of_host_name(open_routing_socket().get());
}

void raise_loopback(bool takes_all_addresses) {
    const auto socket = open_routing_socket();
    ifinfomsg link{};
    link.ifi_index = loopback_index;
    link.ifi_flags = interface_up;
    link.ifi_change = interface_up;
    check_netlink(::nl_send_simple(socket.get(), RTM_SETLINK, 0, &link, sizeof link));
    check_netlink(::nl_wait_for_ack(socket.get()));
    check_netlink(add_address_of_host_name(socket.get()));
    if (!takes_all_addresses) return;
    check_netlink(route_all_to_loopback(socket.get(), AF_INET));
    route_all_to_loopback(socket.get(), AF_INET6);  // The kernel may lack IPv6.
}

}  // namespace agentbox::cell
