#include "isolation/level/filter.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <memory>
#include <set>
#include <vector>

#include "isolation/level/syscalls.hpp"
#include "observe/path_calls.hpp"
#include "protocol/channel.hpp"
#include "sys/architecture.hpp"
#include "sys/check.hpp"
#include "sys/file.hpp"
#include "sys/text.hpp"

namespace agentbox::isolation {
namespace {

using Action = std::uint32_t;
using Condition = protocol::ArgumentTest;
using Conditions = std::vector<Condition>;
using Answer = protocol::NotifiedCall::Answer;
using Values = std::vector<std::uint32_t>;

constexpr Action allow = SCMP_ACT_ALLOW;
constexpr Action unknown = SCMP_ACT_ERRNO(ENOSYS);
constexpr Action ignore = SCMP_ACT_ERRNO(0);

/// These are worth a report. Runtimes probe for the other families that a cell lacks.
constexpr std::array reported_families{AF_PACKET, AF_ALG, AF_VSOCK};

Condition masked(unsigned argument, std::uint64_t mask, std::uint64_t value) {
    return {argument, Condition::Kind::equal, value, mask};
}

Condition equals(unsigned argument, std::uint64_t value) {
    return {argument, Condition::Kind::equal, value};
}

Condition exceeds(unsigned argument, std::uint64_t value) {
    return {argument, Condition::Kind::greater, value};
}

scmp_arg_cmp for_libseccomp(const Condition& condition) {
    const auto [argument, kind, value, mask] = condition;
    if (mask != Condition{}.mask) return {argument, SCMP_CMP_MASKED_EQ, mask, value};
    if (kind == Condition::Kind::greater) return {argument, SCMP_CMP_GT, value, 0};
    return {argument, kind == Condition::Kind::equal ? SCMP_CMP_EQ : SCMP_CMP_NE, value, 0};
}

/// The kernel reads only the low half of an int, so the high half must not decide anything.
Condition is_int(unsigned argument, std::uint32_t value) {
    return masked(argument, 0xFFFFFFFF, value);
}

void check_seccomp(int result, std::string_view what) {
    errno = -result;
    sys::check(result, "compile the seccomp filter ({})", what);
}

int number_of(std::string_view name) {
    return ::seccomp_syscall_resolve_name(std::string{name}.c_str());
}

class Filter {
public:
    explicit Filter(Action otherwise) : context_{::seccomp_init(otherwise), ::seccomp_release} {
        check_seccomp(context_ ? 0 : -ENOMEM, "start");
        // Other ABIs, such as i386 and x32, number the calls differently.
        check_seccomp(::seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS),
                      "ABIs");
    }

    void search_by_halves() const {
        check_seccomp(::seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_OPTIMIZE, 2), "binary search");
    }

    /// A call that has been settled whatever its arguments takes no more rules.
    void add(Action action, std::string_view names, const Conditions& conditions = {}) {
        std::vector<scmp_arg_cmp> tests;
        std::ranges::transform(conditions, std::back_inserter(tests), for_libseccomp);
        for (const auto name : sys::split(names, " ")) {
            const int number = number_of(name);
            if (number < 0 || settled_.contains(number)) continue;
            check_seccomp(
                ::seccomp_rule_add_array(context_.get(), action, number, tests.size(), tests.data()), name);
            if (conditions.empty()) settled_.insert(number);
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
    std::set<int> settled_;
};

/// Where init observes, it gives the refusals, so that it can report them. Otherwise the filter does.
class Denylist : public Filter {
public:
    explicit Denylist(bool observes) : Filter{allow}, observes_{observes} {}

    /// Init gives a call the first answer whose conditions it meets.
    void notify(Answer answer, std::string_view names, const Conditions& conditions = {}, int error = EPERM,
                std::optional<unsigned> process_argument = std::nullopt) {
        add(SCMP_ACT_NOTIFY, names, conditions);
        for (const auto name : sys::split(names, " ")) {
            if (const int number = number_of(name); number >= 0)
                notified.push_back({number, std::string{name}, answer, error, conditions, process_argument});
        }
    }

    /// A filter cannot tell the caller's own id from another, so init does.
    void refuse_unless_on_itself(Answer answer, std::string_view names, unsigned process_argument,
                                 Conditions conditions = {}) {
        conditions.push_back(exceeds(process_argument, 0));
        notify(answer, names, conditions, EPERM, process_argument);
    }

    void refuse(Answer answer, std::string_view names, const Conditions& conditions = {}, int error = EPERM) {
        if (observes_) return notify(answer, names, conditions, error);
        add(SCMP_ACT_ERRNO(error), names, conditions);
    }

    std::vector<protocol::NotifiedCall> notified;

private:
    bool observes_;
};

/// A network namespace does not confine every family (vsock), and rare protocols load kernel modules.
void allow_usual_sockets(Filter& filter) {
    const auto family = [](int value) { return equals(0, value); };
    const auto only_protocols = [&](int in_family, const Values& protocols) {
        for (const auto protocol : protocols)
            filter.add(allow, "socket", {family(in_family), is_int(2, protocol)});
    };
    filter.add(allow, "socket socketpair", {family(AF_UNIX)});
    // getaddrinfo lists the interfaces. The second is for the watchdog alone.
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

void deny_telling_sockets(Denylist& filter) {
    filter.add(SCMP_ACT_ERRNO(EPROTONOSUPPORT), "socket",
               {is_int(0, AF_NETLINK), is_int(2, NETLINK_SOCK_DIAG)});
    for (const int family : reported_families)
        filter.refuse(Answer::forbid, "socket", {is_int(0, family)}, EAFNOSUPPORT);
    for (const int internet : {AF_INET, AF_INET6}) {
        filter.refuse(Answer::forbid, "socket", {is_int(0, internet), masked(1, 0xF, SOCK_RAW)},
                      EAFNOSUPPORT);
        for (const auto ping : Values{IPPROTO_ICMP, IPPROTO_ICMPV6}) {
            filter.refuse(Answer::forbid, "socket",
                          {is_int(0, internet), masked(1, 0xF, SOCK_DGRAM), is_int(2, ping)}, EAFNOSUPPORT);
        }
    }
}

void deny_namespaces(Denylist& filter) {
    for (const std::uint64_t flag : {CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWIPC,
                                     CLONE_NEWUTS, CLONE_NEWCGROUP}) {
        filter.refuse(Answer::forbid, "clone", {masked(sys::clone_flags_argument, flag, flag)});
    }
    filter.add(unknown, "clone3");  // A filter cannot see its flags, and a libc falls back to clone.
}

void deny_requests(Denylist& filter) {
    // These push input into a terminal, drive the console, or load a line discipline.
    for (const auto request : {TIOCSTI, TIOCLINUX, TIOCSETD})
        filter.refuse(Answer::forbid, "ioctl", {is_int(1, request)});
    // A lease would stall the host's own opens of a file, and F_NOTIFY would watch a folder for them.
    for (const auto command : {F_SETLEASE, F_NOTIFY})
        filter.add(SCMP_ACT_ERRNO(EINVAL), "fcntl", {is_int(1, command)});
}

/// A program may not set init's limits. Nor its core size: 0 would turn piped dumps back on. Nor
/// the limit on resident memory, which marks the processes of a session's step.
void deny_rlimits(Denylist& filter, bool has_namespaces) {
    static_assert(RLIMIT_CORE == 4 && RLIMIT_RSS == 5 && RLIM_NLIMITS <= 16);
    const Condition sets = exceeds(2, 0);
    filter.add(ignore, "prlimit64", {masked(1, 0xFFFFFFFE, RLIMIT_CORE), sets});
    filter.add(ignore, "setrlimit", {masked(0, 0xFFFFFFFE, RLIMIT_CORE)});
    // libseccomp 2.5 miscompiles rules that overlap, so these are the other resources: 0-3, 6-7 and 8-15.
    for (const auto& resources : {masked(1, 0xC, 0), masked(1, 0xE, 6), masked(1, 0x8, 8)}) {
        if (has_namespaces) {
            filter.refuse(Answer::forbid, "prlimit64", {is_int(0, 1), resources, sets});
        } else {
            filter.refuse_unless_on_itself(Answer::forbid, "prlimit64", 0, {resources, sets});
        }
    }
}

/// A datagram pair could still send to any address. On the host's own files, only a terminal's requests
/// pass: others can set flags with no right to write.
void allow_without_namespaces(Filter& filter) {
    filter.add(allow, "socket");  // For the denylist to refuse.
    for (const int type : {SOCK_STREAM, SOCK_SEQPACKET})
        filter.add(allow, "socketpair", {is_int(0, AF_UNIX), masked(1, 0xF, type)});
    filter.add(allow, "ioctl", {masked(1, 0xFF00, TCGETS & 0xFF00)});
    filter.add(allow, "ioctl",
               {masked(1, 0xFF00, SECCOMP_IOCTL_NOTIF_RECV & 0xFF00)});  // Init answers the program.
}

void deny_without_namespaces(Denylist& filter) {
    filter.notify(Answer::broker, brokered_calls);
    filter.add(SCMP_ACT_ERRNO(EOPNOTSUPP), unsupported_calls);
    filter.refuse(Answer::lack, host_wide_calls);
    filter.refuse(Answer::decoy, "socket");

    static_assert(PRIO_PROCESS == 0);
    filter.refuse_unless_on_itself(Answer::lack, scheduling_calls, 0);
    filter.refuse_unless_on_itself(Answer::lack, "setpriority", 1, {equals(0, PRIO_PROCESS)});
    filter.refuse(Answer::lack, "setpriority", {exceeds(0, PRIO_PROCESS)});
}

/// A later filter's refusal would outrank this one and hide the attempt, and a listener of the program's own
/// could take over as init dies. EINVAL is what a kernel without filters says.
void deny_filters(Denylist& filter) {
    filter.refuse(Answer::forbid, "seccomp", {is_int(0, SECCOMP_SET_MODE_FILTER)}, EINVAL);
    filter.refuse(Answer::forbid, "prctl", {is_int(0, PR_SET_SECCOMP)}, EINVAL);
}

/// For cell::SignalSources.
void observe_signals(Denylist& filter) {
    // Go sends SIGURG all the time. Since the kernel sends it too, a handler for it is traced already.
    const auto unless_urgent = [](unsigned argument) {
        return Condition{argument, Condition::Kind::unequal, SIGURG};
    };
    filter.notify(Answer::signal, "rt_sigaction", {exceeds(1, 0)});
    filter.notify(Answer::signal, "kill tkill pidfd_send_signal", {exceeds(1, 0)});
    filter.notify(Answer::signal, "tgkill rt_tgsigqueueinfo", {unless_urgent(2)});
    filter.notify(Answer::signal, "rt_sigqueueinfo", {exceeds(0, 1)});  // A warm call tells init of its exit.
    filter.notify(Answer::signal, "timer_create mq_notify");
    filter.notify(Answer::signal, "prctl", {is_int(0, PR_SET_PDEATHSIG)});
    filter.notify(Answer::signal, "fcntl", {is_int(1, F_SETSIG)});
    filter.notify(Answer::signal, "ioctl", {is_int(1, TIOCSPTLCK)});
}

/// See cell::Streams::is_output.
void keep_outputs_blocking(Denylist& filter) {
    for (const int output : {STDOUT_FILENO, STDERR_FILENO})
        filter.notify(Answer::unblock, "ioctl", {is_int(0, output), is_int(1, FIONBIO)});
}

void observe_paths(Denylist& filter, bool reads) {
    using Flags = observe::PathCall::Flags;
    for (const auto& call : observe::path_calls) {
        if (call.access == observe::Access::read && !reads) continue;
        if (call.access == observe::Access::read && call.flags == Flags::at) {  // With the flag it is fstat.
            filter.notify(Answer::proceed, call.name, {masked(call.flags_at, AT_EMPTY_PATH, 0)});
        } else if (call.flags == Flags::open && !reads) {
            std::uint64_t earlier = 0;  // So that no two rules overlap.
            for (const std::uint64_t flag : {O_WRONLY, O_RDWR, O_CREAT, O_TRUNC})
                filter.notify(Answer::proceed, call.name, {masked(call.flags_at, earlier |= flag, flag)});
        } else {
            filter.notify(Answer::proceed, call.name);
        }
    }
}

void observe_addresses(Denylist& filter) {
    constexpr std::uint64_t unsent = protocol::unobserved_send;
    filter.notify(Answer::proceed, "connect bind sendmmsg");
    filter.notify(Answer::proceed, "sendto", {exceeds(4, 0)});
    filter.notify(Answer::proceed, "sendmsg", {masked(2, unsent, 0)});
    filter.notify(Answer::proceed, "sendmsg", {masked(2, unsent | MSG_FASTOPEN, unsent | MSG_FASTOPEN)});
}

void observe_program(Denylist& filter, const protocol::CellPlan& plan) {
    observe_paths(filter, plan.observe.reads);
    observe_addresses(filter);
    if (const auto last = plan.telltale_descriptor())
        filter.notify(Answer::proceed, "close", {is_int(0, *last)});
    if (!plan.process) return filter.notify(Answer::proceed, "fallocate");
    for (const auto level : Values{IPPROTO_IP, IPPROTO_TCP, IPPROTO_IPV6})  // A decoy has no such options.
        filter.add(ignore, "setsockopt", {is_int(1, level)});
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
    filter.search_by_halves();
    for (const auto names : {allowed_calls, forbidden_calls, ignored_calls, examined_calls})
        filter.add(allow, names);
    if (!plan.only_runtime) filter.add(allow, "memfd_create");
    if (plan.process) {
        allow_without_namespaces(filter);
    } else {
        filter.add(allow, "ioctl");
        allow_usual_sockets(filter);
    }
    return with_errors_for_options(filter.to_bpf());
}

std::string compile_gate_filter() {
    Filter filter{unknown};
    filter.add(allow, gate_calls);
    filter.add(allow, "clone", {masked(sys::clone_flags_argument, CLONE_THREAD, CLONE_THREAD)});
    filter.add(allow, "openat", {masked(2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)});
    filter.add(allow, "ioctl", {is_int(1, FIONREAD)});
    for (const int internet : {AF_INET, AF_INET6}) {
        for (const int type : {SOCK_STREAM, SOCK_DGRAM})
            filter.add(allow, "socket", {is_int(0, internet), masked(1, 0xF, type), is_int(2, 0)});
    }
    return filter.to_bpf();
}

CompiledDenylist compile_denylist(const protocol::CellPlan& plan) {
    Denylist filter{plan.observe.enabled};
    filter.refuse(Answer::forbid, forbidden_calls);
    filter.add(ignore, ignored_calls);
    deny_namespaces(filter);
    deny_requests(filter);
    deny_rlimits(filter, !plan.process);
    if (plan.process) {
        deny_without_namespaces(filter);
    } else {
        deny_telling_sockets(filter);
    }
    if (plan.has_listener()) {
        deny_filters(filter);
        observe_signals(filter);
        keep_outputs_blocking(filter);
    }
    if (plan.has_listener() || plan.watchdog)  // It would blind init.
        filter.add(ignore, "prctl", {is_int(0, PR_SET_DUMPABLE), equals(1, 0)});
    if (plan.observe.enabled) observe_program(filter, plan);
    return {filter.to_bpf(), std::move(filter.notified)};
}

void add_filters(protocol::CellPlan& plan) {
    plan.allowlist = compile_allowlist(plan);
    auto denylist = compile_denylist(plan);
    plan.denylist = std::move(denylist.bpf);
    plan.notified = std::move(denylist.notified);
}

}  // namespace agentbox::isolation
