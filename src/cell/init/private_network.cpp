#include "cell/init/private_network.hpp"

#include <linux/netlink.h>
#include <sys/socket.h>

#include "base/net/address.hpp"
#include "base/protocol/link_messages.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"

namespace agentbox::cell {

void PrivateNetwork::join(const protocol::JoinNetwork& network, sys::Fd linker, int hosts) {
    cells_ = network.cells;
    names_ = network.names;
    hosts_ = network.hosts;
    sys::write_all(hosts, network.hosts);
    sys::Fd routing{
        sys::check(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), "open a routing socket")};
    protocol::Channel<protocol::Ready, protocol::Ready>{std::move(linker), protocol::Peer::trusted}.send(
        {}, protocol::descriptor_list(std::move(routing)));
}

bool PrivateNetwork::has(std::string_view address) const {
    const auto endpoint = cells_ > 0 ? net::parse_endpoint(address) : std::nullopt;
    const auto text = endpoint ? endpoint->address.to_text() : "";
    for (std::size_t cell = 0; cell < cells_; ++cell) {
        if (text == protocol::linked_address_text(cell) ||
            text == "::ffff:" + protocol::linked_address_text(cell))
            return true;
    }
    return false;
}

}  // namespace agentbox::cell
