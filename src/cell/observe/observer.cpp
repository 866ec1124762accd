#include "cell/observe/observer.hpp"

#include <linux/kcmp.h>
#include <linux/keyctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>

#include "base/net/address.hpp"
#include "base/sys/architecture.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/process.hpp"
#include "cell/init/processes.hpp"
#include "cell/observe/folder_copy_up.hpp"
#include "cell/observe/large_allocations.hpp"

namespace agentbox::cell {
namespace {

enum class Change : std::uint8_t { mode, owner, times };

struct Request {
    Change change{};
    int folder = AT_FDCWD;
    std::optional<std::uint64_t> path{};  ///< An address. Without one, `folder` is the target.
    std::uint64_t flags = 0;
    std::array<std::uint64_t, 2> values{};
};

[[noreturn]] void refuse(int error) {
    throw std::system_error{error, std::generic_category()};
}

Request decode(const seccomp_data& call) {
    const auto& argument = call.args;
    const int fd = static_cast<int>(argument[0]);
    if (call.nr == sys::chmod_call) return {Change::mode, AT_FDCWD, argument[0], 0, {argument[1]}};
    if (call.nr == SYS_fchmod) return {Change::mode, fd, {}, 0, {argument[1]}};
    if (call.nr == SYS_fchmodat) return {Change::mode, fd, argument[1], 0, {argument[2]}};
    if (call.nr == sys::chown_call)
        return {Change::owner, AT_FDCWD, argument[0], 0, {argument[1], argument[2]}};
    if (call.nr == sys::lchown_call)
        return {Change::owner, AT_FDCWD, argument[0], AT_SYMLINK_NOFOLLOW, {argument[1], argument[2]}};
    if (call.nr == SYS_fchown) return {Change::owner, fd, {}, 0, {argument[1], argument[2]}};
    if (call.nr == SYS_fchownat)
        return {Change::owner, fd, argument[1], argument[4], {argument[2], argument[3]}};
    if (call.nr != SYS_utimensat) refuse(ENOSYS);
    return {Change::times,
            fd,
            argument[1] == 0 ? std::nullopt : std::optional<std::uint64_t>{argument[1]},
            argument[3],
            {argument[2]}};
}

sys::Fd open_target(const Notification& notification, const Request& request) {
    const auto proc = sys::format("/proc/{}/", notification.thread());
    std::string path = request.path ? notification.read_path(*request.path) : "";
    if (request.path && path.empty() && (request.flags & AT_EMPTY_PATH) == 0) refuse(ENOENT);
    if (constexpr std::string_view self = "/proc/self/"; path.starts_with(self))
        path = proc + path.substr(self.size());
    sys::Fd folder;
    if (!path.starts_with('/')) {
        folder = sys::open_path(
            request.folder == AT_FDCWD ? proc + "cwd" : sys::format("{}fd/{}", proc, request.folder), O_PATH);
    }
    if (path.empty()) return folder;
    return sys::open_at(folder.get(), path,
                        O_PATH | ((request.flags & AT_SYMLINK_NOFOLLOW) != 0 ? O_NOFOLLOW : 0));
}

/// Performs chmod, chown or utimes for a cell with no mounts of its own, since Landlock does not cover them.
/// It opens the target itself, and acts only if that is under `folder`. The program's own call never runs, so
/// changing the path meanwhile gains nothing. A refusal is a std::system_error.
void perform_metadata_call(const Notification& notification, const std::string& folder) {
    const Request request = decode(notification.call());
    const sys::Fd target = open_target(notification, request);
    std::array<timespec, 2> times{{{0, UTIME_NOW}, {0, UTIME_NOW}}};
    if (request.change == Change::times && request.values[0] != 0)
        times = notification.read<decltype(times)>(request.values[0]);
    notification.check_valid();

    const auto handle = sys::format("/proc/self/fd/{}", target.get());
    const std::string place = std::filesystem::read_symlink(handle);
    if (place == folder || !sys::is_within(place, folder)) refuse(EACCES);
    const auto [first, second] = request.values;
    if (request.change == Change::mode) sys::check(::chmod(handle.c_str(), first & 01777U), "chmod");
    if (request.change == Change::owner)
        sys::check(::fchownat(target.get(), "", first, second, AT_EMPTY_PATH), "chown");
    if (request.change == Change::times)
        sys::check(::utimensat(target.get(), "", times.data(), AT_EMPTY_PATH), "utimes");
    notification.fail(0);
}

constexpr rlim_t usual_stack = rlim_t{8} << 20U;
constexpr std::size_t most_remembered = 4096;

}  // namespace

bool ThreadStacks::is_first_reading(pid_t thread) {
    constexpr std::size_t start_of_stack = 28;
    const auto start_in = [&](pid_t process) {
        return ProcessStat{proc_, std::to_string(process)}.number(start_of_stack);
    };
    // A warm call has init's stack address, and its glibc has started already.
    if (started_.empty() || started_.size() == most_remembered) started_ = {start_in(::getpid())};
    return started_.insert(start_in(thread)).second;
}

void ThreadStacks::answer(const Notification& notification) {
    rlimit limit{};
    if (::prlimit(notification.thread(), RLIMIT_STACK, nullptr, &limit) != 0 ||
        limit.rlim_cur != plan_.limits.stack || !is_first_reading(notification.thread()))
        return notification.proceed();
    limit.rlim_cur = usual_stack;
    const iovec ours{&limit, sizeof limit};
    // NOLINTNEXTLINE(*-no-int-to-ptr)
    const iovec theirs{reinterpret_cast<void*>(notification.argument(3)), sizeof limit};
    notification.check_valid();
    ::process_vm_writev(notification.thread(), &ours, 1, &theirs, 1, 0) == sizeof limit
        ? notification.fail(0)
        : notification.proceed();
}

using violations::Rule;
using Answer = protocol::NotifiedCall::Answer;

Observer::Observer(const CellContext& cell, protocol::ChannelFromCell& host, sys::Fd listener,
                   sys::Fd name_server)
    : cell_{cell},
      plan_{cell.plan},
      host_{&host},
      inspector_{cell},
      listener_{std::move(listener)},
      name_server_{std::move(name_server), [this](const std::string& name) { return note_lookup(name); }} {
    if (listener_) enable_sync_wakeup(listener_.get());
}

void Observer::report_to(protocol::ChannelFromCell& host) {
    host_ = &host;
    attempts_ = {};
    has_written_ = false;
}

bool Observer::note_lookup(const std::string& name) {
    const auto rule = violations::judge_lookup(name, sys::host_name());
    if (rule && !cell_.network->has_name(name)) note({*rule, name});
    return !must_stop_;
}

void Observer::watch(sys::PollSet& events) {
    name_server_.watch(events);
    events.watch(listener_.get(), POLLIN, [this, &events] { receive_call(events.ready_events()); });
}

void Observer::receive_call(int events) {
    const auto notification = Notification::receive(listener_, events);
    if (!notification) return;
    const auto* call = plan_.find_notified(notification->call().nr, notification->arguments());
    try {
        call == nullptr ? notification->fail(ENOSYS) : answer(*call, *notification);
    } catch (const std::system_error& error) {
        notification->fail(error.code().value());
    }
    if (!must_stop_) cell_.signals->tracer.note_answer(notification->thread());
}

void Observer::answer(const protocol::NotifiedCall& call, const Notification& notification) {
    if (call.answer == Answer::signal) {
        cell_.signals->note_call(call.name, notification);
        return notification.proceed();
    }
    if (call.answer == Answer::stack) return thread_stacks_.answer(notification);
    if (call.answer == Answer::allocation) return answer_allocation(call, notification);
    if (call.answer == Answer::debug) return answer_debugger(call, notification);
    if (call.answer == Answer::unblock)
        return inspector_.unblocks_an_output(notification) ? notification.fail(0) : notification.proceed();
    if (call.process_argument &&
        inspector_.is_caller(notification.int_argument(*call.process_argument), notification))
        return notification.proceed();
    if (call.answer == Answer::dummy_socket) return answer_socket(call, notification);
    if (call.answer == Answer::forbid) return forbid(call, notification);
    if (call.answer == Answer::unsupported && call.name == "connect" &&
        is_name_server(read_address(notification, notification.argument(1), notification.argument(2)))) {
        notification.replace_descriptor(notification.int_argument(0), name_server_.connect());
        return notification.fail(0);
    }
    if (call.name == "connect" || call.name.starts_with("send")) last_sent_ = sys::Clock::now();
    const bool is_reported = plan_.observe.enabled && inspect(call, notification);
    if (must_stop_) return;
    if (call.name.starts_with("link")) cell_.link_calls->note(notification.thread());
    if (call.name == "bind") free_port_for_bind(notification);
    if (call.name == "connect" && try_answering_connect(notification)) return;
    if (call.name.starts_with("rename") && !is_reported) prepare_rename(call.name, notification);
    if (call.name.starts_with("link") && !is_reported && links_hosts_git_object(call.name, notification))
        return notification.fail(EXDEV);
    if (call.answer == Answer::proceed) return notification.proceed();
    if (call.answer == Answer::broker) return perform_metadata_call(notification, cell_.folder.path());
    if (is_reported) return notification.fail(call.error);
    refuse(notification, call.error, {Rule::level_lacks, call.name});
}

bool Observer::inspect(const protocol::NotifiedCall& call, const Notification& notification) {
    // Check the disk before the call runs, since a program that has filled it may be about to delete files.
    const auto disk = check_disk();
    if (call.name == "fallocate" && notification.argument(1) <= FALLOC_FL_KEEP_SIZE &&
        cell_.disk->is_limited()) {
        has_written_ = true;
        // A refusal leaves the disk as it was, so no later reading would show it.
        const auto link = sys::format("{}/fd/{}", notification.thread(), notification.int_argument(0));
        struct stat file{};
        if (::fstatat(cell_.handles.proc.get(), link.c_str(), &file, 0) == 0 &&
            notification.argument(3) > disk.free_bytes + (file.st_blocks * 512))
            note_limit(Rule::disk);
    }
    if (call.name == "close" && has_kept_sentinel_) {
        has_kept_sentinel_ = !inspector_.is_caller(cell_.interpreter, notification);
        return false;
    }
    try {
        const bool asks_for_space = !has_written_ || disk.lacks_inodes;
        auto [attempts, needs_blocks, needs_inode] =
            inspector_.inspect(call.name, notification, asks_for_space);
        // Blocks are judged at the next check, since opening a file may empty it.
        has_written_ = has_written_ || needs_blocks;
        if (needs_inode && disk.lacks_inodes) note_limit(Rule::disk);
        for (auto& attempt : attempts) note(std::move(attempt));
        return !attempts.empty();
    } catch (const std::system_error& error) {
        if (error.code() != std::errc::operation_not_permitted) throw;
        note({Rule::hidden_process, call.name});
        return true;
    }
}

/// With no network namespace there can be no real socket. A dummy lets the program go on to name its address,
/// which can then be reported.
void Observer::answer_socket(const protocol::NotifiedCall& call, const Notification& notification) {
    const int family = notification.int_argument(0);
    const int type = notification.int_argument(1);
    const int plain_type = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (family == AF_NETLINK)
        return refuse(notification, call.error, {Rule::level_lacks, "socket(AF_NETLINK)"});
    const bool is_internet = family == AF_INET || family == AF_INET6;
    if (family != AF_UNIX && !(is_internet && (plain_type == SOCK_STREAM || plain_type == SOCK_DGRAM))) {
        return forbid(call, notification);
    }
    const sys::Fd dummy_socket{sys::check(
        ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | (type & SOCK_NONBLOCK), 0), "make a dummy socket")};
    notification.answer_with(dummy_socket, (type & SOCK_CLOEXEC) != 0);
}

void Observer::answer_allocation(const protocol::NotifiedCall& call, const Notification& notification) {
    if (!is_allocation_of_interpreter(cell_, notification)) return notification.proceed();
    // A tenant's quota lowers the cell's limit, and is then the setting to raise.
    const auto& quota = plan_.limits.quota;
    note_limit(quota && quota->memory == plan_.limits.memory ? Rule::tenant_memory : Rule::memory);
    if (!must_stop_) notification.fail(call.error);
}

/// A process has one tracer, so init gives way.
void Observer::answer_debugger(const protocol::NotifiedCall& call, const Notification& notification) {
    Tracer& tracer = cell_.signals->tracer;
    if (notification.argument(0) != PTRACE_TRACEME) {
        if (notification.int_argument(1) == 1)
            return refuse(notification, call.error, {Rule::forbidden_call, "ptrace(init)"});
        tracer.release(notification.int_argument(1));
    } else if (tracer.try_interrupt(notification.thread())) {
        // The caller can stop only outside this call, which it makes again once it is released.
        notification.fail(-restart::always);
        return tracer.release(notification.thread());
    }
    notification.proceed();
}

void Observer::prepare_rename(const std::string& name, const Notification& notification) const {
    const Mounts& mounts = cell_.handles.mounts;
    if (!mounts.root && !mounts.workspace && mounts.writes.empty()) return;
    for (const auto& path : inspector_.renamed_paths(name, notification)) copy_up_folder(cell_, path);
}

bool Observer::links_hosts_git_object(const std::string& name, const Notification& notification) const {
    const Mounts& mounts = cell_.handles.mounts;
    if (!mounts.root && !mounts.workspace && mounts.writes.empty()) return false;
    const auto source = inspector_.link_source(name, notification);
    return source && is_lower_git_object(cell_, *source);
}

void Observer::free_port_for_bind(const Notification& notification) const {
    if (plan_.proxied_ports.empty()) return;
    const auto place =
        net::parse_endpoint(read_address(notification, notification.argument(1), notification.argument(2)));
    if (place) cell_.handles.egress->ports().release(place->port);
}

/// Returns whether it has answered. See ProxyPorts.
bool Observer::try_answering_connect(const Notification& notification) const {
    if (plan_.proxied_ports.empty()) return false;
    const ProxyPorts& ports = cell_.handles.egress->ports();
    const auto address = read_address(notification, notification.argument(1), notification.argument(2));
    const auto place = net::parse_endpoint(address);
    if (!place || !ports.has(place->port)) return false;
    if (!ports.is_released(place->port)) {
        // A program that waits for its own server must not take the proxy for it.
        const bool has_no_server = net::is_loopback(place->address) &&
                                   std::ranges::count(plan_.ports_of_hosts_loopback, place->port) == 0 &&
                                   inspector_.is_on_tcp(notification);
        if (has_no_server) notification.fail(ECONNREFUSED);
        return has_no_server;
    }
    if (!inspector_.is_for_proxy(address, notification)) return false;
    const sys::Fd socket = inspector_.copy_descriptor(notification);
    const int error = ports.connect_to_spare(socket.get(), address);
    // The program's own call then only waits for that connection, whatever address it names.
    const bool waits =
        (error == EINPROGRESS || error == EALREADY) && (::fcntl(socket.get(), F_GETFL) & O_NONBLOCK) == 0;
    waits ? notification.proceed() : notification.fail(error);
    return true;
}

void Observer::forbid(const protocol::NotifiedCall& call, const Notification& notification) {
    // PAM asks for a keyring at each su, and goes on as it would on a kernel that has none.
    if (plan_.users && call.name == "keyctl" && notification.argument(0) <= KEYCTL_JOIN_SESSION_KEYRING)
        return notification.fail(ENOSYS);
    const auto name = describe_call(call.name, notification);
    refuse(notification, call.error, {violations::judge_call(name), name});
}

void Observer::refuse(const Notification& notification, int error, violations::Attempt attempt) {
    note(std::move(attempt));
    if (!must_stop_) notification.fail(error);
}

void Observer::note(violations::Attempt attempt) {
    if (!plan_.observe.enabled) return;
    // An image's services are absent because it did not start them, and not because they are blocked.
    if (attempt.rule == Rule::service_probe &&
        ((plan_.image_root && attempt.target.starts_with('/')) || violations::is_name_cache(attempt.target)))
        return;
    const auto stop_on = plan_.observe.stop_on;
    if (stop_on && violations::severity_of(attempt.rule) >= *stop_on) must_stop_ = true;
    if (const auto* first = attempts_.add(std::move(attempt))) {
        host_->post(*first);
        host_->flush();  // Now, since the program may go on to run init out of memory.
    }
}

void Observer::note_limit(Rule limit) {
    if (std::ranges::count(attempts_.entries(), limit, &violations::Attempt::rule) == 0)
        note(violations::limit_hit(limit));
}

DiskSpace::Reading Observer::check_disk() {
    const auto disk = cell_.disk->read();
    if (disk.has_filled || (disk.lacks_blocks && has_written_)) note_limit(Rule::disk);
    return disk;
}

void Observer::check_open_files() {
    const auto sentinel = plan_.sentinel_descriptor();
    if (!follows_interpreter_ || !sentinel) return;
    // This follows every step, and kcmp gives the usual answer much sooner than /proc does.
    const pid_t python = cell_.interpreter;
    const bool lacks_it =
        ::syscall(SYS_kcmp, python, python, KCMP_FILE, *sentinel, *sentinel) < 0 && errno == EBADF;
    const bool has_it =
        !lacks_it && sys::try_status(sys::format("{}/fd/{}", python, *sentinel), cell_.handles.proc.get());
    if (has_it && !has_kept_sentinel_) note_limit(Rule::open_files);
    has_kept_sentinel_ = has_it;
}

void Observer::finish() {
    name_server_.drain();
    check_disk();
    for (const auto& [rule, target, count] : attempts_.entries()) {
        if (count > 1) host_->post(violations::Attempt{rule, target, count - 1});
    }
}

}  // namespace agentbox::cell
