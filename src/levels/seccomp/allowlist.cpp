#include "levels/seccomp/filter.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/personality.h>

#include <algorithm>
#include <cstring>

#include "base/sys/architecture.hpp"
#include "levels/seccomp/filter_builder.hpp"
#include "levels/seccomp/syscalls.hpp"

namespace agentbox::levels {
namespace {

using namespace seccomp;

/// A network namespace does not confine every family (vsock), and rare protocols load kernel modules.
void allow_usual_sockets(Filter& filter) {
    const auto family = [](int value) { return equals(0, value); };
    const auto only_protocols = [&](int in_family, const Values& protocols) {
        for (const auto protocol : protocols)
            filter.add(allow, "socket", {family(in_family), is_int(2, protocol)});
    };
    filter.add(allow, "socket socketpair", {family(AF_UNIX)});
    // getaddrinfo needs NETLINK_ROUTE to list the interfaces. NETLINK_SOCK_DIAG is only for init's watchdog.
    only_protocols(AF_NETLINK, {NETLINK_ROUTE, NETLINK_SOCK_DIAG});
    for (const int internet : {AF_INET, AF_INET6}) {
        only_protocols(internet, {IPPROTO_TCP, IPPROTO_UDP});
        for (const int type : {SOCK_STREAM, SOCK_DGRAM}) {  // For other types, the default may be SCTP.
            filter.add(allow, "socket", {family(internet), masked(1, 0xF, type), is_int(2, 0)});
        }
        for (const auto protocol : Values{IPPROTO_ICMP, IPPROTO_ICMPV6, IPPROTO_RAW})  // For the denylist.
            filter.add(allow, "socket", {family(internet), masked(1, 0xF, SOCK_RAW), is_int(2, protocol)});
        for (const auto protocol : Values{IPPROTO_ICMP, IPPROTO_ICMPV6})
            filter.add(allow, "socket", {family(internet), masked(1, 0xF, SOCK_DGRAM), is_int(2, protocol)});
    }
    for (int other = 0; other <= AF_VSOCK; ++other) {
        if (other == AF_UNIX || other == AF_INET || other == AF_INET6 || other == AF_NETLINK) continue;
        const bool is_for_denylist = std::ranges::count(reported_families, other) > 0;
        filter.add(is_for_denylist ? allow : SCMP_ACT_ERRNO(EAFNOSUPPORT), "socket", {family(other)});
    }
    filter.add(SCMP_ACT_ERRNO(EAFNOSUPPORT), "socket", {exceeds(0, AF_VSOCK)});
}

/// No datagram socket pairs, which could still send to any address. Only a terminal's ioctls, since others
/// can set flags on the host's files with no right to write.
void allow_without_namespaces(Filter& filter) {
    filter.add(allow, "socket");  // For the denylist to refuse.
    for (const int type : {SOCK_STREAM, SOCK_SEQPACKET})
        filter.add(allow, "socketpair", {is_int(0, AF_UNIX), masked(1, 0xF, type)});
    filter.add(allow, "ioctl", {masked(1, 0xFF00, TCGETS & 0xFF00)});
    // Init needs these to answer the program's notifications.
    filter.add(allow, "ioctl", {masked(1, 0xFF00, SECCOMP_IOCTL_NOTIF_RECV & 0xFF00)});
}

/// Some calls are allowed only with listed options. With another, each must fail as on a kernel that has the
/// call and lacks the option. libseccomp has one default for all calls, so this replaces it with a short
/// tail.
std::string with_errors_for_options(const std::string& bpf) {
    std::vector<sock_filter> program(bpf.size() / sizeof(sock_filter));
    std::memcpy(program.data(), bpf.data(), bpf.size());
    const std::size_t tail = program.size();
    for (std::size_t at = 0; at < tail; ++at) {
        if (program[at].code == (BPF_RET | BPF_K) && program[at].k == unknown)
            program[at] = BPF_STMT(BPF_JMP | BPF_JA, static_cast<std::uint32_t>(tail - at - 1));
    }
    program.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)));
    for (const auto& [number, error] : {std::pair<std::uint32_t, std::uint32_t>{SYS_socket, EPROTONOSUPPORT},
                                        {SYS_socketpair, EOPNOTSUPP},
                                        {SYS_ioctl, ENOTTY}}) {
        program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1));
        program.push_back(BPF_STMT(BPF_RET | BPF_K, SCMP_ACT_ERRNO(error)));
    }
    program.push_back(BPF_STMT(BPF_RET | BPF_K, unknown));
    return {reinterpret_cast<const char*>(program.data()), program.size() * sizeof(sock_filter)};
}

}  // namespace

std::string compile_allowlist(const protocol::CellPlan& plan) {
    Filter filter{unknown};
    for (const auto names : {allowed_calls, forbidden_calls, ignored_calls, examined_calls})
        filter.add(allow, names);
    if (!plan.only_runtime) filter.add(allow, "memfd_create");
    if (plan.debuggers) {  // gdb asks for the current one, and turns off address randomization.
        for (const auto value : Values{PER_LINUX, ADDR_NO_RANDOMIZE, 0xFFFFFFFF})
            filter.add(allow, "personality", {is_int(0, value)});
    }
    if (!plan.has_namespaces()) {
        allow_without_namespaces(filter);
    } else {
        filter.add(allow, "ioctl");
        allow_usual_sockets(filter);
    }
    return with_errors_for_options(filter.to_bpf());
}

std::string compile_proxy_filter() {
    Filter filter{unknown};
    filter.add(allow, proxy_calls);
    filter.add(allow, "clone", {masked(sys::clone_flags_argument, CLONE_THREAD, CLONE_THREAD)});
    filter.add(allow, "openat", {masked(2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)});
    filter.add(allow, "ioctl", {is_int(1, FIONREAD)});
    for (const int internet : {AF_INET, AF_INET6}) {
        for (const int type : {SOCK_STREAM, SOCK_DGRAM})
            filter.add(allow, "socket", {is_int(0, internet), masked(1, 0xF, type), is_int(2, 0)});
    }
    return filter.to_bpf();
}

}  // namespace agentbox::levels
