#include "levels/seccomp/filter.hpp"

#include <fcntl.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/protocol/channel.hpp"
#include "base/sys/architecture.hpp"
#include "base/sys/text.hpp"
#include "levels/seccomp/filter_builder.hpp"
#include "levels/seccomp/syscalls.hpp"
#include "model/violations/path_calls.hpp"

namespace agentbox::levels {
namespace {

using namespace seccomp;
using Answer = protocol::NotifiedCall::Answer;

/// Where init observes, init refuses the calls, so that it can report them. Otherwise the filter does.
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

void deny_suspicious_sockets(Denylist& filter) {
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

/// A program may not set init's limits. Nor its own core size, since 0 would turn piped dumps back on. Nor
/// RLIMIT_RSS, which holds the tag of a session's step.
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

void deny_without_namespaces(Denylist& filter) {
    filter.notify(Answer::broker, brokered_calls);
    filter.add(SCMP_ACT_ERRNO(EOPNOTSUPP), unsupported_calls);
    filter.refuse(Answer::unsupported, host_wide_calls);
    filter.refuse(Answer::dummy_socket, "socket");

    static_assert(PRIO_PROCESS == 0);
    filter.refuse_unless_on_itself(Answer::unsupported, scheduling_calls, 0);
    filter.refuse_unless_on_itself(Answer::unsupported, "setpriority", 1, {equals(0, PRIO_PROCESS)});
    filter.refuse(Answer::unsupported, "setpriority", {exceeds(0, PRIO_PROCESS)});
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
    // Except to pid 1: that announces an exit.
    filter.notify(Answer::signal, "rt_sigqueueinfo", {exceeds(0, 1)});
    filter.notify(Answer::signal, "timer_create mq_notify");
    filter.notify(Answer::signal, "prctl", {is_int(0, PR_SET_PDEATHSIG)});
    filter.notify(Answer::signal, "fcntl", {is_int(1, F_SETSIG)});
    filter.notify(Answer::signal, "ioctl", {is_int(1, TIOCSPTLCK)});
    // A traced child's pidfd is ready as it dies, but its parent can reap it only after init has. Init sees
    // to deaths before it answers calls.
    filter.notify(Answer::proceed, "wait4", {masked(2, WNOHANG, WNOHANG)});
    filter.notify(Answer::proceed, "waitid", {masked(3, WNOHANG, WNOHANG)});
}

/// A server such as sshd needs chroot, which can lead no further out than the cell's own root.
bool is_granted(std::string_view call, const protocol::CellPlan& plan) {
    return (plan.debuggers && std::ranges::count(sys::split(debugging_calls, " "), call) > 0) ||
           (plan.grants_root() && call == "chroot");
}

void observe_debuggers(Denylist& filter) {
    for (const auto request : {PTRACE_TRACEME, PTRACE_ATTACH, PTRACE_SEIZE})
        filter.notify(Answer::debug, "ptrace", {equals(0, request)});
}

/// See cell::Streams::is_output.
void keep_outputs_blocking(Denylist& filter) {
    for (const int output : {STDOUT_FILENO, STDERR_FILENO})
        filter.notify(Answer::unblock, "ioctl", {is_int(0, output), is_int(1, FIONBIO)});
}

/// These are malloc's arguments. A runtime that only reserves addresses adds MAP_NORESERVE or MAP_FIXED, or
/// asks for no access. See cell/observe/large_allocations.hpp.
void observe_allocations(Denylist& filter, std::uint64_t largest) {
    filter.notify(Answer::allocation, "mmap",
                  {equals(0, 0), exceeds(1, largest), is_int(2, PROT_READ | PROT_WRITE),
                   is_int(3, MAP_PRIVATE | MAP_ANONYMOUS)},
                  ENOMEM);
    filter.notify(Answer::allocation, "mremap", {exceeds(2, largest)}, ENOMEM);
}

void observe_paths(Denylist& filter, bool reads) {
    using Flags = violations::PathCall::Flags;
    for (const auto& call : violations::path_calls) {
        if (call.access == violations::Access::read && !reads) continue;
        // With AT_EMPTY_PATH such a call is fstat, and names no path.
        if (call.access == violations::Access::read && call.flags == Flags::at) {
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
    if (const auto last = plan.sentinel_descriptor())
        filter.notify(Answer::proceed, "close", {is_int(0, *last)});
    if (plan.has_namespaces()) return filter.notify(Answer::proceed, "fallocate");
    // A dummy socket has no such options, and the program must get as far as naming its address.
    for (const auto level : Values{IPPROTO_IP, IPPROTO_TCP, IPPROTO_IPV6})
        filter.add(ignore, "setsockopt", {is_int(1, level)});
}

}  // namespace

CompiledDenylist compile_denylist(const protocol::CellPlan& plan) {
    Denylist filter{plan.observe.enabled};
    for (const auto name : sys::split(forbidden_calls, " ")) {
        if (!is_granted(name, plan)) filter.refuse(Answer::forbid, name);
    }
    if (plan.users && plan.users->grants_root && plan.users->is_pretended)
        filter.add(ignore, pretended_calls);
    filter.add(ignore, ignored_calls);
    deny_namespaces(filter);
    deny_requests(filter);
    deny_rlimits(filter, plan.has_own_pids());
    if (!plan.has_namespaces()) {
        deny_without_namespaces(filter);
    } else {
        deny_suspicious_sockets(filter);
    }
    if (plan.has_listener()) {
        deny_filters(filter);
        observe_signals(filter);
        keep_outputs_blocking(filter);
        if (plan.debuggers) observe_debuggers(filter);
        if (const auto largest = plan.limits.largest_allocation()) observe_allocations(filter, *largest);
        if (plan.image_root)
            filter.notify(Answer::proceed,
                          "rename renameat renameat2 link linkat");  // See folder_copy_up.hpp.
        filter.notify(Answer::stack, "prlimit64", {equals(0, 0), is_int(1, RLIMIT_STACK), equals(2, 0)});
    }
    // Init could not read the memory or /proc files of a process that is not dumpable.
    if (plan.has_listener() || plan.watchdog)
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

}  // namespace agentbox::levels
