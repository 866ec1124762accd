#include "cell/loopback.hpp"

#include <linux/rtnetlink.h>
#include <netlink/netlink.h>

#include <memory>

#include <fmt/core.h>
#include <agentbox/error.hpp>

namespace agentbox::cell {
namespace {

constexpr int loopback_index = 1;     // The same in every namespace.
constexpr unsigned interface_up = 1;  // IFF_UP, whose headers clash with libnl's.

void check_netlink(int result) {
    if (result < 0)
        throw HostError{fmt::format("cannot bring up the cell's loopback: {}", ::nl_geterror(result))};
}

}  // namespace

void raise_loopback() {
    const std::unique_ptr<nl_sock, void (*)(nl_sock*)> socket{::nl_socket_alloc(), ::nl_socket_free};
    check_netlink(socket ? ::nl_connect(socket.get(), NETLINK_ROUTE) : -NLE_NOMEM);
    ifinfomsg link{};
    link.ifi_index = loopback_index;
    link.ifi_flags = interface_up;
    link.ifi_change = interface_up;
    check_netlink(::nl_send_simple(socket.get(), RTM_SETLINK, 0, &link, sizeof link));
    check_netlink(::nl_wait_for_ack(socket.get()));
}

}  // namespace agentbox::cell
