// Runs the compiled BPF here, so that a call which must be refused is never really made.

#include "levels/seccomp/filter.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <array>
#include <csignal>
#include <cstring>
#include <map>
#include <random>

#include "base/sys/text.hpp"
#include "catch.hpp"
#include "levels/seccomp/number_search.hpp"
#include "levels/seccomp/syscalls.hpp"

using namespace agentbox;

namespace {

constexpr std::uint32_t allowed = SCMP_ACT_ALLOW;
constexpr std::uint32_t forbidden = SCMP_ACT_ERRNO(EPERM);
constexpr std::uint64_t high_bit = 1ULL << 32U;

using Arguments = std::array<std::uint64_t, 6>;

struct SystemCall {  // struct seccomp_data
    int number;
    std::uint32_t abi;
    std::uint64_t address;
    Arguments arguments;
};

std::uint32_t run_filter(const std::string& program, const SystemCall& call) {
    std::uint32_t value = 0;
    for (std::size_t at = 0;; ++at) {
        sock_filter step{};
        std::memcpy(&step, &program.at(at * sizeof step), sizeof step);
        const auto branch = [&](bool taken) { at += taken ? step.jt : step.jf; };
        switch (step.code) {
            case BPF_LD | BPF_W | BPF_ABS:
                std::memcpy(&value, reinterpret_cast<const char*>(&call) + step.k, sizeof value);
                break;
            case BPF_ALU | BPF_AND:
                value &= step.k;
                break;
            case BPF_JMP | BPF_JA:
                at += step.k;
                break;
            case BPF_JMP | BPF_JEQ:
                branch(value == step.k);
                break;
            case BPF_JMP | BPF_JGT:
                branch(value > step.k);
                break;
            case BPF_JMP | BPF_JGE:
                branch(value >= step.k);
                break;
            case BPF_RET:
                return step.k;
            default:
                FAIL("unknown instruction " << step.code);
        }
    }
}

enum class Level : std::uint8_t { container, process, observed, observed_process, observed_reads };

protocol::CellPlan plan_of(Level level) {
    protocol::CellPlan plan;
    if (level == Level::process || level == Level::observed_process) plan.process.emplace();
    plan.observe = {.enabled = level >= Level::observed, .reads = level == Level::observed_reads};
    return plan;
}

std::array<std::string, 2> filters_of(Level level) {
    const auto plan = plan_of(level);
    return {levels::compile_allowlist(plan), levels::compile_denylist(plan).bpf};
}

/// As the kernel joins them: the gravest action wins, and of two alike the later filter's.
std::uint32_t evaluate(const SystemCall& call, Level level = Level::container) {
    static std::map<Level, std::array<std::string, 2>> chains;
    if (!chains.contains(level)) chains[level] = filters_of(level);
    const auto& chain = chains.at(level);
    const auto gravity = [](std::uint32_t verdict) {
        return static_cast<std::int32_t>(verdict & 0xFFFF0000);
    };
    const auto earlier = run_filter(chain[0], call);
    const auto later = run_filter(chain[1], call);
    return gravity(earlier) < gravity(later) ? earlier : later;
}

int number_of(std::string_view name) {
    return seccomp_syscall_resolve_name(std::string{name}.c_str());
}

std::uint32_t verdict(std::string_view name, Arguments arguments = {}, Level level = Level::container) {
    return evaluate({number_of(name), seccomp_arch_native(), 0, arguments}, level);
}

}  // namespace

TEST_CASE("each listed call gets its verdict, and any other is ENOSYS") {
    for (const auto& [names, expected] :
         {std::pair{levels::allowed_calls, allowed}, {levels::forbidden_calls, forbidden}}) {
        for (const auto name : sys::split(names, " ")) {
            INFO(name);
            REQUIRE(number_of(name) != __NR_SCMP_ERROR);  // Not misspelled.
            if (number_of(name) >= 0) CHECK(verdict(name) == expected);
        }
    }
    CHECK(verdict("clone3") == SCMP_ACT_ERRNO(ENOSYS));
    CHECK(evaluate({999, seccomp_arch_native(), 0, {}}) == SCMP_ACT_ERRNO(ENOSYS));
}

TEST_CASE("another ABI is killed") {
    CHECK(evaluate({20, SCMP_ARCH_X86, 0, {}}) == SCMP_ACT_KILL_PROCESS);
    if (seccomp_arch_native() == SCMP_ARCH_X86_64) {
        CHECK(evaluate({0x40000000 | number_of("getpid"), SCMP_ARCH_X86_64, 0, {}}) == SCMP_ACT_KILL_PROCESS);
    }
}

TEST_CASE("clone makes no namespace") {
    CHECK(verdict("clone", {CLONE_VM | CLONE_THREAD | CLONE_SIGHAND}) == allowed);
    for (const std::uint64_t flag : {CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWIPC,
                                     CLONE_NEWUTS, CLONE_NEWCGROUP}) {
        CHECK(verdict("clone", {flag | SIGCHLD}) == forbidden);
        CHECK(verdict("clone", {flag | high_bit}) == forbidden);
    }
}

TEST_CASE("ioctl numbers are compared as 32 bits") {
    std::mt19937_64 random{3};
    for (std::uint64_t request = 0; request < 0x10000; ++request) {
        const bool refused = request == TIOCSTI || request == TIOCLINUX || request == TIOCSETD;
        REQUIRE(verdict("ioctl", {0, request | (random() << 32U)}) == (refused ? forbidden : allowed));
    }
    CHECK(verdict("ioctl", {0, TIOCSTI | 0x80000000}) == allowed);
}

TEST_CASE("fcntl takes no lease and sets no watch") {
    for (std::uint64_t command = 0; command < 2048; ++command) {
        const bool refused = command == F_SETLEASE || command == F_NOTIFY;
        REQUIRE(verdict("fcntl", {0, command | high_bit}) == (refused ? SCMP_ACT_ERRNO(EINVAL) : allowed));
    }
}

TEST_CASE("only the usual sockets can be made") {
    for (std::uint64_t family = 0; family < 64; ++family) {
        for (std::uint64_t type = 1; type <= SOCK_PACKET; ++type) {
            for (const std::uint64_t protocol : {0, 1, 6, 9, 17, 132, 255, 262}) {
                const bool plain = protocol == 0 && (type == SOCK_STREAM || type == SOCK_DGRAM);
                const bool internet = (family == AF_INET || family == AF_INET6) && type != SOCK_RAW &&
                                      (plain || protocol == IPPROTO_TCP || protocol == IPPROTO_UDP);
                const bool usual =
                    family == AF_UNIX || internet || (family == AF_NETLINK && protocol == NETLINK_ROUTE);
                INFO(family << " " << type << " " << protocol);
                REQUIRE((verdict("socket", {family, type | SOCK_CLOEXEC, protocol}) == allowed) == usual);
                REQUIRE((verdict("socketpair", {family, type, protocol}) == allowed) == (family == AF_UNIX));
            }
        }
    }
    CHECK(verdict("socket", {AF_VSOCK, SOCK_STREAM}) == SCMP_ACT_ERRNO(EAFNOSUPPORT));
    CHECK(verdict("socket", {AF_INET, SOCK_STREAM, IPPROTO_SCTP}) == SCMP_ACT_ERRNO(EPROTONOSUPPORT));
    CHECK(verdict("socket", {AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG}) == SCMP_ACT_ERRNO(EPROTONOSUPPORT));
    CHECK(verdict("socket", {AF_VSOCK | high_bit, SOCK_STREAM}) != allowed);
}

TEST_CASE("a program sets neither init's limits nor its own core size") {
    for (const std::uint64_t pointer : {std::uint64_t{8}, high_bit, high_bit + 8}) {
        for (std::uint64_t resource = 0; resource < RLIM_NLIMITS; ++resource) {
            const auto on_itself =
                resource == RLIMIT_CORE || resource == RLIMIT_RSS ? SCMP_ACT_ERRNO(0) : allowed;
            CHECK(verdict("setrlimit", {resource, pointer}) == on_itself);
            CHECK(verdict("prlimit64", {0, resource, pointer}) == on_itself);
            CHECK(verdict("prlimit64", {2, resource, pointer}) == on_itself);
            const auto on_init = on_itself == allowed ? forbidden : on_itself;
            CHECK(verdict("prlimit64", {1, resource, pointer}) == on_init);
            CHECK(verdict("prlimit64", {high_bit + 1, resource | high_bit, pointer}) == on_init);
            CHECK(verdict("prlimit64", {2, resource, pointer}, Level::process) != allowed);
            CHECK(verdict("prlimit64", {0, resource, 0, pointer}) == allowed);
            CHECK(verdict("prlimit64", {1, resource, 0, pointer}) == allowed);
        }
        CHECK(verdict("prlimit64", {0, RLIMIT_CORE | high_bit, pointer}) != allowed);
        CHECK(verdict("setrlimit", {RLIMIT_CORE | high_bit, pointer}) != allowed);
    }
}

TEST_CASE("with no namespaces, the calls that would reach the host get other answers") {
    const auto without = [](std::string_view name, Arguments arguments = {}) {
        return verdict(name, arguments, Level::process);
    };
    for (const auto& [names, expected] : {std::pair{levels::forbidden_calls, forbidden},
                                          {levels::host_wide_calls, forbidden},
                                          {levels::brokered_calls, SCMP_ACT_NOTIFY},
                                          {levels::unsupported_calls, SCMP_ACT_ERRNO(EOPNOTSUPP)}}) {
        for (const auto name : sys::split(names, " ")) {
            INFO(name);
            if (number_of(name) >= 0) CHECK(without(name) == expected);
        }
    }
    for (const auto name : sys::split(levels::scheduling_calls, " ")) {
        INFO(name);
        CHECK(without(name) == allowed);
        CHECK(without(name, {1}) == SCMP_ACT_NOTIFY);  // Init lets it name the caller alone.
        CHECK(without(name, {high_bit + 1}) == SCMP_ACT_NOTIFY);
    }
    CHECK(without("setpriority", {PRIO_PROCESS, 0}) == allowed);
    CHECK(without("setpriority", {PRIO_PROCESS, 1}) == SCMP_ACT_NOTIFY);
    CHECK(without("setpriority", {PRIO_USER, 0}) == forbidden);
    CHECK(without("socket", {AF_UNIX, SOCK_STREAM}) == forbidden);
    CHECK(without("socketpair", {AF_UNIX, SOCK_STREAM}) == allowed);
    CHECK(without("socketpair", {AF_UNIX, SOCK_DGRAM}) == SCMP_ACT_ERRNO(EOPNOTSUPP));
    CHECK(without("ioctl", {0, TCGETS}) == allowed);
    CHECK(without("ioctl", {0, TIOCSTI | high_bit}) == forbidden);
    CHECK(without("ioctl", {0, 0x40086602}) == SCMP_ACT_ERRNO(ENOTTY));  // FS_IOC_SETFLAGS
}

TEST_CASE("observing lets no call through that would otherwise be refused") {
    using Answer = protocol::NotifiedCall::Answer;
    std::mt19937_64 random{5};
    const auto telling =
        std::to_array<std::uint64_t>({0, 1, 2, 3, 4, 10, 17, 22, 23, 38, 40, O_CREAT, TIOCSTI, FIONBIO,
                                      CLONE_NEWUSER, F_SETLEASE, high_bit});
    for (const auto& [plain, observed] : {std::pair{Level::container, Level::observed},
                                          {Level::container, Level::observed_reads},
                                          {Level::process, Level::observed_process}}) {
        auto plan = plan_of(observed);
        auto plain_plan = plan_of(plain);
        for (auto* each : {&plan, &plain_plan}) levels::add_filters(*each);
        const auto is_performed = [](const protocol::CellPlan& under, const SystemCall& call,
                                     std::uint32_t action) {
            if (action != SCMP_ACT_NOTIFY) return action == allowed;
            const auto answer = under.find_notified(call.number, call.arguments)->answer;
            return answer == Answer::proceed || answer == Answer::signal || answer == Answer::unblock ||
                   answer == Answer::stack;
        };
        int handed_over = 0;
        for (int round = 0; round < 100'000; ++round) {
            SystemCall call{round % 470, seccomp_arch_native(), 0, {}};
            for (auto& argument : call.arguments) argument = telling.at(random() % telling.size());
            const auto action = evaluate(call, observed);
            const bool has_answer = plan.find_notified(call.number, call.arguments) != nullptr;
            if (action == SCMP_ACT_NOTIFY && !has_answer) FAIL("init has no answer for " << call.number);
            if (action == allowed && has_answer) FAIL("init would wait in vain for " << call.number);
            handed_over += action == SCMP_ACT_NOTIFY ? 1 : 0;
            if (is_performed(plan, call, action) && !is_performed(plain_plan, call, evaluate(call, plain)))
                FAIL("call " << call.number << " gets through");
        }
        CHECK(handed_over > 10'000);
    }
}

TEST_CASE("no allowed call is ENOSYS because of its arguments") {
    std::mt19937_64 random{7};
    for (const auto level : {Level::container, Level::process}) {
        for (const auto name : sys::split("socket socketpair ioctl fcntl prctl prlimit64 setsockopt", " ")) {
            for (int round = 0; round < 20'000; ++round) {
                const Arguments arguments{random() % 48, random() % (round % 2 == 0 ? 12 : 2048),
                                          random() % 300};
                if (verdict(name, arguments, level) == SCMP_ACT_ERRNO(ENOSYS)) FAIL(name);
            }
        }
    }
    CHECK(verdict("io_setup") == SCMP_ACT_ERRNO(ENOSYS));
}

TEST_CASE("init is asked about a file that is opened to write, and about a read only on request") {
    for (const std::uint64_t flags :
         {O_WRONLY, O_RDWR, O_CREAT, O_TRUNC, O_RDWR | O_CREAT, O_WRONLY | O_CREAT | O_TRUNC})
        CHECK(verdict("openat", {0, 0, flags | O_CLOEXEC}, Level::observed) == SCMP_ACT_NOTIFY);
    CHECK(verdict("openat", {0, 0, O_RDONLY | O_CLOEXEC}, Level::observed) == allowed);
    CHECK(verdict("openat", {0, 0, O_RDONLY | O_CLOEXEC}, Level::observed_reads) == SCMP_ACT_NOTIFY);
    for (const char* name : {"read", "write", "mmap", "futex", "close", "sendto"})
        CHECK(verdict(name, {}, Level::observed_reads) == allowed);
}

TEST_CASE("the search by number gives each call its action, and passes on all others") {
    constexpr std::uint32_t abi = 7;
    const sock_filter last = BPF_STMT(BPF_RET | BPF_K, 99);
    std::minstd_rand chance{1};  // NOLINT(cert-msc*)
    for (int trial = 0; trial < 100; ++trial) {
        levels::seccomp::ActionsByNumber actions;
        for (int count = 0; count < trial; ++count) {
            const auto action = static_cast<std::uint32_t>(chance() % 4);
            actions[chance() % 200] = action == 0 ? std::nullopt : std::optional{action};
        }
        const auto program = levels::seccomp::search_by_number(actions, 3, abi) +
                             std::string{reinterpret_cast<const char*>(&last), sizeof last};
        std::vector<std::uint32_t> found;
        std::vector<std::uint32_t> expected;
        for (int number = -1; number < 210; ++number) {
            const auto next = actions.lower_bound(number);
            const bool is_listed = actions.contains(number);
            const std::uint32_t if_unlisted = next == actions.end() ? 99 : 3;
            expected.push_back(is_listed ? next->second.value_or(99) : if_unlisted);
            found.push_back(run_filter(program, {number, abi, 0, {}}));
        }
        REQUIRE(found == expected);
        REQUIRE(run_filter(program, {static_cast<int>(chance() % 200), abi + 1, 0, {}}) == 99);
    }
}
