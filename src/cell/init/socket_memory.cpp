#include "cell/init/socket_memory.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/in.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <functional>

namespace agentbox::cell {
namespace {

constexpr std::uint64_t usual_socket_buffer = 212'992;  // The kernel's default for net.core.wmem_default.
constexpr std::uint32_t all_states = ~0U;

using MemoryFigures = std::array<std::uint32_t, SK_MEMINFO_WMEM_QUEUED + 1>;

/// Calls `visit` for each socket that the request matches. False if the kernel cannot list them.
template <class Request>
bool for_each_socket(const sys::Fd& diagnostics, const Request& request,
                     const std::function<void(nlmsghdr&)>& visit) {
    const struct {
        nlmsghdr head;
        Request body;
    } message{{sizeof message, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0}, request};
    if (::send(diagnostics.get(), &message, sizeof message, 0) < 0) return false;
    alignas(nlmsghdr) std::array<char, 32768> buffer;  // NOLINT(*-member-init)
    for (int size = 0;
         (size = static_cast<int>(::recv(diagnostics.get(), buffer.data(), buffer.size(), 0))) > 0;) {
        for (auto* reply = reinterpret_cast<nlmsghdr*>(buffer.data()); ::nlmsg_ok(reply, size) != 0;
             reply = ::nlmsg_next(reply, &size)) {
            if (reply->nlmsg_type == NLMSG_ERROR) return false;
            if (reply->nlmsg_type == NLMSG_DONE) return *static_cast<int*>(::nlmsg_data(reply)) == 0;
            visit(*reply);
        }
    }
    return false;
}

/// An attribute of a reply that begins with a `Head`. Zeros if it has none.
template <class Head, class Value>
Value attribute_of(nlmsghdr& reply, int type) {
    Value value{};
    ::nla_memcpy(&value, ::nlmsg_find_attr(&reply, sizeof(Head), type), sizeof value);
    return value;
}

/// Data is charged to its sender, until that closes. Then only the receiver's queue shows it.
std::uint64_t memory_of_unix_sockets(const sys::Fd& diagnostics, const std::set<ino_t>& held,
                                     bool only_held) {
    const unix_diag_req request{.sdiag_family = AF_UNIX,
                                .udiag_states = all_states,
                                .udiag_show = UDIAG_SHOW_MEMINFO | UDIAG_SHOW_RQLEN | UDIAG_SHOW_PEER};
    std::uint64_t sent = 0;
    std::uint64_t left_behind = 0;
    const bool is_known = for_each_socket(diagnostics, request, [&](nlmsghdr& reply) {
        if (only_held && !held.contains(static_cast<unix_diag_msg*>(::nlmsg_data(&reply))->udiag_ino)) return;
        sent += attribute_of<unix_diag_msg, MemoryFigures>(reply, UNIX_DIAG_MEMINFO)[SK_MEMINFO_WMEM_ALLOC];
        if (attribute_of<unix_diag_msg, std::uint32_t>(reply, UNIX_DIAG_PEER) == 0)
            left_behind += attribute_of<unix_diag_msg, unix_diag_rqlen>(reply, UNIX_DIAG_RQLEN).udiag_rqueue;
    });
    return is_known ? sent + left_behind : held.size() * usual_socket_buffer;
}

}  // namespace

sys::Fd open_socket_diagnostics() {
    return sys::Fd{::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG)};
}

std::uint64_t memory_of_own_sockets(const sys::Fd& diagnostics, const std::set<ino_t>& held) {
    return held.empty() ? 0 : memory_of_unix_sockets(diagnostics, held, true);
}

std::uint64_t memory_of_all_sockets(const sys::Fd& diagnostics, const std::set<ino_t>& held) {
    std::uint64_t bytes = 0;
    bool is_known = true;
    for (const std::uint8_t family : {AF_INET, AF_INET6}) {
        for (const std::uint8_t protocol : {IPPROTO_TCP, IPPROTO_UDP}) {
            const inet_diag_req_v2 request{.sdiag_family = family,
                                           .sdiag_protocol = protocol,
                                           .idiag_ext = 1U << (INET_DIAG_SKMEMINFO - 1U),
                                           .idiag_states = all_states};
            is_known &= for_each_socket(diagnostics, request, [&](nlmsghdr& reply) {
                const auto figures = attribute_of<inet_diag_msg, MemoryFigures>(reply, INET_DIAG_SKMEMINFO);
                bytes += std::uint64_t{figures[SK_MEMINFO_RMEM_ALLOC]} + figures[SK_MEMINFO_WMEM_QUEUED];
            });
        }
    }
    bytes += memory_of_unix_sockets(diagnostics, held, false);
    return is_known ? bytes : std::max(bytes, held.size() * usual_socket_buffer);
}

}  // namespace agentbox::cell
