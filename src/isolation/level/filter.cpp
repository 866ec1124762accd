#include "isolation/level/filter.hpp"

#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "isolation/level/syscalls.hpp"
#include "sys/architecture.hpp"
#include "sys/check.hpp"
#include "sys/file.hpp"
#include "sys/text.hpp"

namespace agentbox::isolation {
namespace {

using Action = std::uint32_t;
using Condition = scmp_arg_cmp;
using Values = std::vector<std::uint32_t>;

constexpr Action allow = SCMP_ACT_ALLOW;
constexpr Action forbid = SCMP_ACT_ERRNO(EPERM);
constexpr Action ignore = SCMP_ACT_ERRNO(0);

Condition masked(unsigned argument, std::uint64_t mask, std::uint64_t value) {
    return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}

/// The kernel reads only the low half of an int, so the high half must not decide anything.
Condition is_int(unsigned argument, std::uint32_t value) {
    return masked(argument, 0xFFFFFFFF, value);
}

/// Conditions that between them match every int but `values`. libseccomp has no "else".
std::vector<Condition> none_of(unsigned argument, const Values& values, std::uint32_t mask = 0,
                               std::uint32_t prefix = 0) {
    if (std::ranges::none_of(values, [&](auto value) { return (value & mask) == prefix; })) {
        return {masked(argument, mask, prefix)};
    }
    if (mask == 0xFFFFFFFF) return {};
    const std::uint32_t bit = ~mask & (mask + 1);  // Lowest first: values differ sooner there.
    auto conditions = none_of(argument, values, mask | bit, prefix);
    std::ranges::copy(none_of(argument, values, mask | bit, prefix | bit), std::back_inserter(conditions));
    return conditions;
}

void check_seccomp(int result, std::string_view what) {
    errno = -result;
    sys::check(result, "compile the seccomp filter ({})", what);
}

class Filter {
public:
    Filter() : context_{::seccomp_init(SCMP_ACT_ERRNO(ENOSYS)), ::seccomp_release} {
        check_seccomp(context_ ? 0 : -ENOMEM, "start");
        // Other ABIs, such as i386 and x32, number the calls differently.
        check_seccomp(::seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS),
                      "ABIs");
        check_seccomp(::seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_OPTIMIZE, 2), "binary search");
    }

    void add(Action action, std::string_view names, const std::vector<Condition>& conditions = {}) const {
        for (const auto name : sys::split(names, " ")) {
            const int number = ::seccomp_syscall_resolve_name(std::string{name}.c_str());
            if (number < 0) continue;
            check_seccomp(::seccomp_rule_add_array(context_.get(), action, number, conditions.size(),
                                                   conditions.data()),
                          name);
        }
    }

    [[nodiscard]] std::string to_bpf() const {
        const sys::Fd file{
            sys::check(::memfd_create("filter", MFD_CLOEXEC), "make room for the seccomp filter")};
        check_seccomp(::seccomp_export_bpf(context_.get(), file.get()), "export");
        sys::check(::lseek(file.get(), 0, SEEK_SET), "read the seccomp filter");
        return sys::read_all(file.get());
    }

private:
    std::unique_ptr<void, void (*)(scmp_filter_ctx)> context_;
};

void restrict_clone(const Filter& filter) {
    std::uint64_t any_namespace = 0;
    for (const std::uint64_t flag : {CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWIPC,
                                     CLONE_NEWUTS, CLONE_NEWCGROUP}) {
        filter.add(forbid, "clone", {masked(sys::clone_flags_argument, flag, flag)});
        any_namespace |= flag;
    }
    filter.add(allow, "clone", {masked(sys::clone_flags_argument, any_namespace, 0)});
}

/// A network namespace does not confine every family (vsock), and rare protocols load kernel modules.
void restrict_sockets(const Filter& filter) {
    const auto family = [](int value) {
        return Condition{0, SCMP_CMP_EQ, static_cast<scmp_datum_t>(value), 0};
    };
    const auto only_protocols = [&](int in_family, const Values& protocols) {
        for (const auto protocol : protocols)
            filter.add(allow, "socket", {family(in_family), is_int(2, protocol)});
    };
    filter.add(allow, "socket socketpair", {family(AF_UNIX)});
    only_protocols(AF_NETLINK, {NETLINK_ROUTE});  // getaddrinfo lists the interfaces.
    for (const int internet : {AF_INET, AF_INET6}) {
        only_protocols(internet, {IPPROTO_TCP, IPPROTO_UDP});
        for (const int type : {SOCK_STREAM, SOCK_DGRAM}) {  // For other types, the default may be SCTP.
            filter.add(allow, "socket", {family(internet), masked(1, 0xF, type), is_int(2, 0)});
        }
    }
    for (int other = 0; other < AF_NETLINK; ++other) {
        const bool listed = other == AF_UNIX || other == AF_INET || other == AF_INET6;
        if (!listed) filter.add(SCMP_ACT_ERRNO(EAFNOSUPPORT), "socket", {family(other)});
    }
    filter.add(SCMP_ACT_ERRNO(EAFNOSUPPORT), "socket", {{0, SCMP_CMP_GT, AF_NETLINK, 0}});
}

/// These push input into a terminal, drive the console, or load a line discipline.
/// On the host's own files, only a terminal's requests pass: others can set flags with no right to write.
void restrict_ioctl(const Filter& filter, bool has_host_files) {
    const Values requests{TIOCSTI, TIOCLINUX, TIOCSETD};
    for (const auto request : requests) filter.add(forbid, "ioctl", {is_int(1, request)});
    const auto others = has_host_files ? none_of(1, requests, 0xFF00, TCGETS & 0xFF00) : none_of(1, requests);
    for (const auto& other : others) filter.add(allow, "ioctl", {other});
}

/// A lease would stall the host's own opens of a file, and F_NOTIFY would watch a folder for them.
void restrict_fcntl(const Filter& filter) {
    for (const auto& other : none_of(1, {F_SETLEASE, F_NOTIFY})) filter.add(allow, "fcntl", {other});
}

/// A program may not set init's limits. Nor its core size: 0 would turn piped dumps back on.
void restrict_rlimits(const Filter& filter) {
    // libseccomp 2.5 miscompiles rules that overlap, so no call matches two of these.
    const Condition on_itself{0, SCMP_CMP_EQ, 0, 0};
    const Condition on_another{0, SCMP_CMP_GT, 0, 0};
    const Condition only_reads{2, SCMP_CMP_EQ, 0, 0};
    const Condition sets{2, SCMP_CMP_GT, 0, 0};
    filter.add(allow, "prlimit64", {on_another, only_reads});
    filter.add(forbid, "prlimit64", {on_another, sets});
    for (scmp_datum_t resource = 0; resource < RLIM_NLIMITS; ++resource) {
        const Condition is_resource{1, SCMP_CMP_EQ, resource, 0};
        const bool is_core = resource == RLIMIT_CORE;
        filter.add(is_core ? ignore : allow, "setrlimit", {{0, SCMP_CMP_EQ, resource, 0}});
        if (is_core) {
            filter.add(allow, "prlimit64", {on_itself, is_resource, only_reads});
            filter.add(ignore, "prlimit64", {on_itself, is_resource, sets});
        } else {
            filter.add(allow, "prlimit64", {on_itself, is_resource});
        }
    }
}

/// A datagram pair could still send to any address, and a bound name would be in the host's namespace.
void stand_in_for_namespaces(const Filter& filter) {
    for (const auto name : sys::split(allowed_calls, " ")) {
        const auto lists = [&](std::string_view names) {
            return std::ranges::count(sys::split(names, " "), name) > 0;
        };
        if (lists(brokered_calls)) {
            filter.add(SCMP_ACT_NOTIFY, name);
        } else if (lists(unsupported_calls)) {
            filter.add(SCMP_ACT_ERRNO(EOPNOTSUPP), name);
        } else if (!lists(scheduling_calls)) {
            filter.add(lists(host_wide_calls) ? forbid : allow, name);
        } else if (name == "setpriority") {
            const Condition of_a_process{0, SCMP_CMP_EQ, PRIO_PROCESS, 0};
            filter.add(allow, name, {of_a_process, {1, SCMP_CMP_EQ, 0, 0}});
            filter.add(forbid, name, {of_a_process, {1, SCMP_CMP_GT, 0, 0}});
            filter.add(forbid, name, {{0, SCMP_CMP_GT, PRIO_PROCESS, 0}});
        } else {
            filter.add(allow, name, {{0, SCMP_CMP_EQ, 0, 0}});
            filter.add(forbid, name, {{0, SCMP_CMP_GT, 0, 0}});
        }
    }
    filter.add(forbid, "socket");
    for (const int type : {SOCK_STREAM, SOCK_SEQPACKET})
        filter.add(allow, "socketpair", {is_int(0, AF_UNIX), masked(1, 0xF, type)});
}

}  // namespace

std::string compile_filter(const protocol::CellPlan& plan) {
    const Filter filter;
    if (plan.process) {
        stand_in_for_namespaces(filter);
    } else {
        filter.add(allow, allowed_calls);
        restrict_sockets(filter);
    }
    if (!plan.only_runtime) filter.add(allow, "memfd_create");
    filter.add(forbid, forbidden_calls);
    filter.add(ignore, ignored_calls);
    restrict_clone(filter);
    restrict_ioctl(filter, plan.process.has_value());
    restrict_fcntl(filter);
    restrict_rlimits(filter);
    return filter.to_bpf();
}

}  // namespace agentbox::isolation
