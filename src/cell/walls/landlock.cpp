#include "cell/walls/landlock.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/process.hpp"

namespace agentbox::cell {
namespace {

// From <linux/landlock.h>, which is often older than the running kernel.
using Rights = std::uint64_t;
constexpr Rights execute = 1U << 0U;
constexpr Rights write_file = 1U << 1U;
constexpr Rights read_file = 1U << 2U;
constexpr Rights read_folder = 1U << 3U;
constexpr Rights refer = 1U << 13U;  // Version 2. Without it, no rename may cross folders.
constexpr Rights truncate = 1U << 14U;
constexpr Rights control_device = 1U << 15U;
constexpr Rights connect_by_path = 1U << 16U;
constexpr std::uint64_t scope_sockets_and_signals = 0b11;
constexpr Rights bind_and_connect_tcp = 0b11;
constexpr int path_beneath = 1;
constexpr unsigned ask_version = 1;

struct RulesetAttributes {
    Rights files = 0;
    Rights network = 0;
    std::uint64_t scoped = 0;
};

struct [[gnu::packed]] PathRule {
    Rights allowed;
    std::int32_t fd;
};

Rights all_rights(int version) {
    return ((refer << 1U) - 1) | (version >= 3 ? truncate : 0) | (version >= 5 ? control_device : 0) |
           (version >= 9 ? connect_by_path : 0);
}

class Ruleset {
public:
    explicit Ruleset(RulesetAttributes handled)
        : handled_{handled.files},
          fd_{sys::check(::syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0),
                         "create a Landlock ruleset")} {}

    Ruleset(sys::Fd made, Rights handled) : handled_{handled}, fd_{std::move(made)} {}

    sys::Fd release() { return std::move(fd_); }

    void allow(int fd, Rights rights) const {
        const PathRule rule{rights & handled_, fd};
        sys::check(::syscall(SYS_landlock_add_rule, fd_.get(), path_beneath, &rule, 0),
                   "add a Landlock rule");
    }

    void allow(const std::string& path, Rights rights) const {
        allow(sys::open_path(path, O_PATH).get(), rights);
    }

    void allow_if_there(const std::string& path, Rights rights) const {
        if (const sys::Fd place{::open(path.c_str(), O_PATH | O_CLOEXEC)}) allow(place.get(), rights);
    }

    /// Rules can only allow, so this allows each sibling on the way to an exception.
    void allow_except(const std::string& path, Rights rights,
                      const std::vector<std::string>& exceptions) const {
        if (std::ranges::find(exceptions, path) != exceptions.end()) return;
        if (std::ranges::none_of(exceptions,
                                 [&](const auto& other) { return sys::is_within(other, path); })) {
            allow(sys::open_path(path, O_PATH | O_NOFOLLOW).get(), rights);
            return;
        }
        for (const auto& name : sys::list_folder(path))
            allow_except(sys::join(path, name), rights, exceptions);
    }

    void enforce() const {
        sys::check(::syscall(SYS_landlock_restrict_self, fd_.get(), 0), "enforce a Landlock ruleset");
    }

private:
    Rights handled_;
    sys::Fd fd_;
};

Ruleset denying_all(int version) {
    return Ruleset{{.files = all_rights(version), .scoped = version >= 6 ? scope_sockets_and_signals : 0}};
}

void allow_program(const Ruleset& rules, const std::string& path) {
    const sys::Fd file{::open(path.c_str(), O_PATH | O_CLOEXEC)};
    if (file && S_ISREG(sys::status_of(file.get()).st_mode)) rules.allow(file.get(), execute | read_file);
}

void allow_view(const Ruleset& rules, const protocol::CellPlan& plan, const View& view) {
    rules.allow("/", execute | read_file | read_folder);
    rules.allow("/dev", write_file | truncate | control_device);
    if (plan.has_writable_proc()) rules.allow("/proc", write_file | truncate);
    for (const auto& place : view.writable) rules.allow_if_there(place + "/", all_rights(plan.landlock));
}

}  // namespace

int usable_landlock_version() {
    const auto version = ::syscall(SYS_landlock_create_ruleset, nullptr, 0, ask_version);
    // Any other failure says nothing about what the kernel has.
    if (version < 0 && errno != ENOSYS && errno != EOPNOTSUPP && errno != EPERM)
        sys::check(version, "ask for Landlock's version");
    return version >= 2 ? static_cast<int>(version) : 0;
}

void restrict_paths(const protocol::CellPlan& plan, const View& view, const std::vector<int>& kept, int own,
                    int writable_proc) {
    const int version = plan.landlock;
    if (version == 0) return;
    const Ruleset rules = denying_all(version);
    allow_view(rules, plan, view);
    for (const int folder : kept) {
        if (folder >= 0) rules.allow(folder, read_file | read_folder);
    }
    if (own >= 0) rules.allow(own, all_rights(version));
    if (writable_proc >= 0) rules.allow(writable_proc, write_file);
    rules.enforce();
}

void restrict_program_paths(const protocol::CellPlan& plan, const View& view, const std::string& overlay) {
    if (plan.landlock == 0 || plan.has_writable_root()) return;
    const Ruleset rules{{.files = all_rights(plan.landlock)}};
    allow_view(rules, plan, view);
    rules.allow(overlay, all_rights(plan.landlock));
    rules.enforce();
}

void restrict_to_reading(int version, const std::vector<std::string>& paths) {
    if (version == 0) return;
    const Ruleset rules = denying_all(version);
    for (const auto& path : paths) rules.allow_if_there(path, read_file);
    rules.enforce();
}

void enter_signal_scope() {
    const Ruleset rules{{.files = refer, .scoped = scope_sockets_and_signals}};
    rules.allow("/", refer);  // Any ruleset forbids renames across folders by default.
    rules.enforce();
}

void restrict_to_view(const protocol::CellPlan& plan, const View& view) {
    const Rights all = all_rights(plan.landlock);
    const auto unreadable = plan.host_paths().unreadable;
    const Ruleset rules{{.files = all, .network = bind_and_connect_tcp, .scoped = scope_sockets_and_signals}};
    for (const auto& path : view.readable) {
        const auto status = sys::try_status(path);
        if (!status) continue;  // A runtime's folder has gone since the plan was made.
        if (S_ISDIR(status->st_mode)) rules.allow(path, read_folder);
        rules.allow_except(path, execute | read_file, unreadable);
    }
    for (const char* device : {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}) {
        rules.allow(device, read_file | write_file | truncate | control_device);
    }
    for (const auto& place : view.writable) rules.allow(place, all);
    rules.enforce();
}

sys::Fd prepare_execution_rules(const protocol::CellPlan& plan, const View& view) {
    Ruleset rules{{.files = execute | read_file | refer}};
    rules.allow("/", refer);
    rules.allow("/dev", read_file);
    for (const auto& path : view.readable) {
        if (sys::try_status(path)) rules.allow_except(path, read_file, plan.program_folders);
    }
    for (const auto& place : view.writable) rules.allow_if_there(place, read_file);
    allow_program(rules, plan.loader);
    for (const auto& path : plan.programs) rules.allow_if_there(path, execute | read_file);
    return rules.release();
}

void restrict_execution(sys::Fd ruleset, const std::string& program) {
    const Ruleset rules{std::move(ruleset), execute | read_file};
    allow_program(rules, program);
    rules.enforce();
}

namespace {

// A fork inherits the handlers below, but only the process whose own scope was checked may act on them.
volatile std::sig_atomic_t checked_process = 0;  // NOLINT(*-avoid-non-const-global-variables)

[[noreturn]] void end_scope(int /*signal*/) {
    if (::getpid() == checked_process) {
        ::kill(-1, SIGKILL);
        // Reap them here, since the host's pid 1 may never do so.
        while (::waitpid(-1, nullptr, __WALL) > 0 || errno == EINTR) {
        }
    }
    ::_exit(0);
}

void reap_children(int signal) {
    const int saved = errno;
    int status = 0;
    while (::waitpid(-1, &status, WNOHANG) > 0) {
        if (WIFSIGNALED(status)) end_scope(signal);
    }
    errno = saved;
}

void handle(int signal, void (*handler)(int)) {
    struct sigaction action{};
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    sys::check(::sigaction(signal, &action, nullptr), "handle signal {}", signal);
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, signal);
    sys::change_signal_mask(SIG_UNBLOCK, one);
}

}  // namespace

void end_scope_on_sigterm() {
    const pid_t parent = ::getppid();
    if (parent == 1 || ::kill(parent, 0) == 0 || errno != EPERM)
        throw HostError{"signals are not confined to the cell"};
    sys::check(::prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), "adopt orphans");
    checked_process = ::getpid();
    handle(SIGTERM, end_scope);
    sys::check(::prctl(PR_SET_PDEATHSIG, SIGTERM, 0, 0, 0), "follow the parent process");
    if (::getppid() != parent) ::_exit(0);
}

void end_scope_if_a_child_is_killed() {
    handle(SIGCHLD, reap_children);
}

void kill_all_others() {
    if (::getpid() != 1 && ::getpid() != checked_process)
        throw HostError{"init has no pid namespace or scope of its own"};
    ::kill(-1, SIGKILL);
}

}  // namespace agentbox::cell
