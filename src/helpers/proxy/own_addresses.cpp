#include "helpers/proxy/own_addresses.hpp"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

#include "base/sys/check.hpp"

namespace agentbox::egress {
namespace {

struct RouteQuery {
    nlmsghdr header;
    rtmsg route;
    rtattr destination;
    std::array<char, 16> address;
};

/// Only the start of the kernel's answer, which is a route or an error.
struct RouteAnswer {
    nlmsghdr header;
    std::array<char, std::max(sizeof(rtmsg), sizeof(nlmsgerr))> body;

    template <class Body>
    [[nodiscard]] Body as() const {
        Body value{};
        std::memcpy(&value, body.data(), sizeof value);
        return value;
    }
};

/// The errors for a missing, unreachable, prohibited or blackhole route, and for a kernel without IPv6.
bool means_no_route(int error, const net::Address& address) {
    return error == ENETUNREACH || error == EHOSTUNREACH || error == EACCES || error == EINVAL ||
           (error == EOPNOTSUPP && !address.is_v4());
}

}  // namespace

OwnAddresses::OwnAddresses()
    : routes_{sys::check(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE),
                         "open a socket to the host's routes")} {}

bool OwnAddresses::contains(const net::Address& address) const {
    return is_routed_here(address) ||
           std::ranges::any_of(net::embedded_ipv4(address),
                               [this](const auto& embedded) { return is_routed_here(embedded); });
}

bool OwnAddresses::is_routed_here(const net::Address& address) const {
    RouteQuery query{};
    const auto size = address.bytes().copy(query.address.data(), query.address.size());
    query.header.nlmsg_len = offsetof(RouteQuery, address) + size;
    query.header.nlmsg_type = RTM_GETROUTE;
    query.header.nlmsg_flags = NLM_F_REQUEST;
    query.route.rtm_family = address.is_v4() ? AF_INET : AF_INET6;
    query.route.rtm_dst_len = 8 * size;
    query.destination.rta_len = sizeof(rtattr) + size;
    query.destination.rta_type = RTA_DST;

    RouteAnswer answer{};
    const std::lock_guard lock{mutex_};
    sys::check(::send(routes_.get(), &query, query.header.nlmsg_len, 0), "ask for the host's routes");
    sys::check(sys::retry([&] { return ::recv(routes_.get(), &answer, sizeof answer, 0); }),
               "read the host's routes");
    if (answer.header.nlmsg_type == RTM_NEWROUTE) {
        const auto type = answer.as<rtmsg>().rtm_type;
        return type == RTN_LOCAL || type == RTN_ANYCAST;
    }
    const int error = -answer.as<nlmsgerr>().error;
    if (!means_no_route(error, address)) sys::throw_failure(error, "read the host's routes");
    return false;
}

}  // namespace agentbox::egress
