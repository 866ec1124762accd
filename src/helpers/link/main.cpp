// agentbox-link: joins each pair of several cells with a veth pair, and exits. It runs as the host process's
// user, who owns every cell's user namespace and so may configure its network. Nothing in a cell may.

#include <arpa/inet.h>
#include <linux/if_link.h>
#include <linux/ip.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <linux/veth.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <sys/ioctl.h>

#include <array>
#include <memory>

#include "base/protocol/link_messages.hpp"
#include "base/protocol/spawner_messages.hpp"
#include "base/sys/check.hpp"

namespace agentbox::linker {
namespace {

constexpr auto longest_wait = std::chrono::seconds{30};
constexpr unsigned interface_up = 1;  // IFF_UP, whose headers clash with libnl's.

using Request = std::unique_ptr<nl_msg, void (*)(nl_msg*)>;

template <class Header>
Request request_of(int type, int flags, Header header) {
    Request request{::nlmsg_alloc_simple(type, NLM_F_REQUEST | NLM_F_ACK | flags), ::nlmsg_free};
    sys::check(request ? ::nlmsg_append(request.get(), &header, sizeof header, NLMSG_ALIGNTO) : -1,
               "make a request");
    return request;
}

template <class Fill>
void nest(const Request& request, int type, Fill fill) {
    nlattr* start = ::nla_nest_start(request.get(), type);
    fill();
    ::nla_nest_end(request.get(), start);
}

/// In each cell, the device that leads to another has this index and name.
int index_for(std::size_t peer) {
    return 100 + static_cast<int>(peer);
}

void name_device(const Request& request, std::size_t peer) {
    ::nla_put_string(request.get(), IFLA_IFNAME, sys::format("eth{}", peer).c_str());
}

class CellNetwork {
public:
    explicit CellNetwork(sys::Fd to_init) {
        protocol::Channel<protocol::Ready, protocol::Ready> init{std::move(to_init), protocol::Peer::trusted};
        if (!sys::wait_for(init.fd(), POLLIN, longest_wait) || !init.fill() || !init.next())
            throw HostError{"a cell did not answer"};
        socket_ = init.take_descriptor();
        // Init also holds Unix sockets that were made in the host's network.
        int family = 0;
        socklen_t size = sizeof family;
        if (::getsockopt(socket_.get(), SOL_SOCKET, SO_DOMAIN, &family, &size) != 0 || family != AF_NETLINK)
            throw HostError{"a cell sent the wrong kind of socket"};
        namespace_ = sys::Fd{sys::check(::ioctl(socket_.get(), SIOCGSKNS), "reach a cell's network")};
    }

    void add_pair(std::size_t own, std::size_t peer, const CellNetwork& other) const {
        const auto request =
            request_of(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, ifinfomsg{.ifi_index = index_for(peer)});
        name_device(request, peer);
        nest(request, IFLA_LINKINFO, [&] {
            ::nla_put_string(request.get(), IFLA_INFO_KIND, "veth");
            nest(request, IFLA_INFO_DATA, [&] {
                nest(request, VETH_INFO_PEER, [&] {
                    ifinfomsg far_end{.ifi_index = index_for(own)};
                    ::nlmsg_append(request.get(), &far_end, sizeof far_end, NLMSG_ALIGNTO);
                    name_device(request, own);
                    ::nla_put_u32(request.get(), IFLA_NET_NS_FD, other.namespace_.get());
                });
            });
        });
        perform(request, "make a veth pair, for which the kernel needs its veth module");
    }

    void configure(std::size_t own, std::size_t peer) const {
        const int index = index_for(peer);
        // A cell with a proxy takes every address for its own. If it answered for those, a peer could use
        // that proxy.
        const auto quiet = request_of(RTM_SETLINK, 0, ifinfomsg{.ifi_index = index});
        nest(quiet, IFLA_AF_SPEC, [&] {
            nest(quiet, AF_INET, [&] {
                nest(quiet, IFLA_INET_CONF,
                     [&] { ::nla_put_u32(quiet.get(), IPV4_DEVCONF_ARP_IGNORE, only_own_address); });
            });
        });
        perform(quiet, "configure a cell's device");
        perform(
            request_of(RTM_SETLINK, 0,
                       ifinfomsg{.ifi_index = index, .ifi_flags = interface_up, .ifi_change = interface_up}),
            "raise a cell's device");

        const auto address =
            request_of(RTM_NEWADDR, NLM_F_CREATE,
                       ifaddrmsg{AF_INET, 32, 0, RT_SCOPE_UNIVERSE, static_cast<unsigned>(index)});
        ::nla_put_u32(address.get(), IFA_LOCAL, htonl(protocol::linked_address(own)));
        perform(address, "give a cell its address");

        add_route(peer, RTN_UNICAST);
        add_route(peer, RTN_UNREACHABLE);  // It applies once the peer has ended, and its device is gone.
    }

private:
    static constexpr unsigned only_own_address = 1;

    /// In the local table, where it outranks the route that leads everything to the proxy.
    void add_route(std::size_t peer, unsigned char type) const {
        const bool has_device = type == RTN_UNICAST;
        const auto route = request_of(RTM_NEWROUTE, NLM_F_CREATE,
                                      rtmsg{.rtm_family = AF_INET,
                                            .rtm_dst_len = 32,
                                            .rtm_table = RT_TABLE_LOCAL,
                                            .rtm_protocol = RTPROT_BOOT,
                                            .rtm_scope = RT_SCOPE_LINK,
                                            .rtm_type = type});
        ::nla_put_u32(route.get(), RTA_DST, htonl(protocol::linked_address(peer)));
        ::nla_put_u32(route.get(), RTA_PRIORITY, has_device ? 0 : 1);
        if (has_device) ::nla_put_u32(route.get(), RTA_OIF, index_for(peer));
        perform(route, "give a cell its route");
    }

    /// The kernel checks only the sender's capabilities if the destination is named. Init, who made the
    /// socket, has none.
    void perform(const Request& request, const char* action) const {
        const sockaddr_nl kernel{.nl_family = AF_NETLINK};
        const nlmsghdr* header = ::nlmsg_hdr(request.get());
        sys::check(::sendto(socket_.get(), header, header->nlmsg_len, 0,
                            reinterpret_cast<const sockaddr*>(&kernel), sizeof kernel),
                   "{}", action);
        struct {
            nlmsghdr header;
            nlmsgerr result;
        } answer{};
        sys::check(::recv(socket_.get(), &answer, sizeof answer, MSG_DONTWAIT), "{}",
                   action);  // The kernel answers at once.
        if (answer.result.error != 0) sys::throw_failure(-answer.result.error, action);
    }

    sys::Fd socket_;
    sys::Fd namespace_;
};

void link_all(const std::vector<CellNetwork>& cells) {
    for (std::size_t one = 0; one < cells.size(); ++one) {
        for (std::size_t other = 0; other < one; ++other) {
            cells[one].add_pair(one, other, cells[other]);
            cells[one].configure(one, other);
            cells[other].configure(other, one);
        }
    }
}

}  // namespace
}  // namespace agentbox::linker

int main() {
    using namespace agentbox;
    protocol::Channel<protocol::FromLinker, protocol::LinkCells> host{sys::Fd{protocol::helper_socket},
                                                                      protocol::Peer::trusted};
    protocol::run_and_exit(host, [&] {
        const auto request = host.await();
        std::vector<linker::CellNetwork> cells;
        while (request && cells.size() < request->count) cells.emplace_back(host.take_descriptor());
        linker::link_all(cells);
        host.send(protocol::Ready{});
    });
}
