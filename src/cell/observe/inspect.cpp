#include "cell/observe/inspect.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <optional>
#include <utility>

#include "base/net/address.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "cell/init/streams.hpp"
#include "model/violations/path_calls.hpp"

namespace agentbox::cell {
namespace {

using violations::Access;
using violations::PathCall;

struct Use {
    Access access{};
    FinalLink final_link{};
    bool takes_empty_path = false;
};

Use use_of(const PathCall& call, const Notification& notification) {
    using enum PathCall::Flags;
    const auto unless = [](bool keeps) { return keeps ? FinalLink::keep : FinalLink::follow; };
    if (call.flags_at == PathCall::none) return {call.access, unless(call.flags == no_follow)};
    auto flags = notification.argument(call.flags_at);
    if (call.flags == at)
        return {call.access, unless((flags & AT_SYMLINK_NOFOLLOW) != 0), (flags & AT_EMPTY_PATH) != 0};
    if (call.flags == open_how) flags = notification.read<std::uint64_t>(flags);
    const bool must_be_new = (flags & O_CREAT) != 0 && (flags & O_EXCL) != 0;
    return {violations::access_of_open(flags), unless(must_be_new || (flags & O_NOFOLLOW) != 0)};
}

std::vector<std::string> addresses_in(const std::string& name, const Notification& notification) {
    const auto of_message = [&](std::uint64_t at) {
        const auto message = notification.read<msghdr>(at);
        return read_address(notification, reinterpret_cast<std::uintptr_t>(message.msg_name),
                            std::min<std::size_t>(message.msg_namelen, sizeof(sockaddr_storage)));
    };
    if (name == "connect" || name == "bind")
        return {read_address(notification, notification.argument(1), notification.argument(2))};
    if (name == "sendto")
        return {read_address(notification, notification.argument(4), notification.argument(5))};
    if (name == "sendmsg") return {of_message(notification.argument(1))};
    std::vector<std::string> addresses;
    const auto count = name == "sendmmsg" ? std::min<unsigned>(notification.int_argument(2), UIO_MAXIOV) : 0;
    addresses.reserve(count);
    for (std::size_t index = 0; index < count; ++index)
        addresses.push_back(of_message(notification.argument(1) + (index * sizeof(mmsghdr))));
    return addresses;
}

/// Whether it is an SQLite file, or the journal of one.
bool is_of_database(std::string path) {
    constexpr std::string_view header = "SQLite format 3";
    if (path.ends_with("-wal") || path.ends_with("-shm")) path.resize(path.rfind('-'));
    const auto status = sys::try_status(path);
    if (!status || !S_ISREG(status->st_mode) || status->st_size == 0) return false;
    const sys::Fd file{::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC)};
    std::string start(header.size(), '\0');
    return ::read(file.get(), start.data(), start.size()) > 0 && start == header;
}

/// A file that exists and is opened to update may only be read, as SQLite does for a query.
void note_space_needed(Access access, const violations::Location& location, Findings& found) {
    const bool opens = access == Access::write || access == Access::update;
    if (!location.exists) {
        found.needs_blocks = opens;
        found.needs_inode = opens || access == Access::create;
    } else if (access == Access::write) {
        const auto status = sys::try_status(location.path);
        found.needs_blocks = status && S_ISREG(status->st_mode);
    }
}

bool makes_a_device(const std::string& name, const Notification& notification) {
    const auto mode = name.starts_with("mknod") ? notification.argument(name == "mknod" ? 1 : 2) : 0;
    return S_ISCHR(mode) || S_ISBLK(mode);
}

/// Returns a Unix socket's path. It is empty for an abstract address, or one of another family.
std::string unix_path_in(std::string_view address) {
    sa_family_t family = AF_UNSPEC;
    address.remove_prefix(address.copy(reinterpret_cast<char*>(&family), sizeof family));
    return family == AF_UNIX ? std::string{address.substr(0, address.find('\0'))} : "";
}

}  // namespace

Findings Inspector::inspect(const std::string& name, const Notification& notification,
                            bool asks_for_space) const {
    Findings findings;
    inspect_paths(name, notification, asks_for_space, findings);
    Attempts& found = findings.attempts;
    for (const auto& address : addresses_in(name, notification))
        inspect_address(address, name == "bind", notification, found);
    if (name == "close" &&
        ::faccessat(proc_,
                    sys::format("{}/fd/{}", notification.thread(), notification.int_argument(0)).c_str(),
                    F_OK, AT_SYMLINK_NOFOLLOW) == 0) {
        found.push_back(violations::limit_hit(violations::Rule::open_files));
    }
    if (makes_a_device(name, notification))
        found.push_back({violations::Rule::forbidden_call, "mknod(device)"});
    if (!found.empty()) notification.check_valid();
    return findings;
}

std::optional<std::string> Inspector::link_source(const std::string& name,
                                                  const Notification& notification) const {
    const bool has_folder = name == "linkat";
    const int folder = has_folder ? notification.int_argument(0) : AT_FDCWD;
    const auto path = notification.read_path(notification.argument(has_folder ? 1 : 0));
    const auto location = locator_.locate(notification.thread(), folder, path, FinalLink::keep);
    return location ? std::optional{location->path} : std::nullopt;
}

std::vector<std::string> Inspector::renamed_paths(const std::string& name,
                                                  const Notification& notification) const {
    const bool exchanges = name == "renameat2" && (notification.argument(4) & RENAME_EXCHANGE) != 0;
    std::vector<std::string> paths;
    for (const PathCall& call : violations::path_calls) {
        if (call.name != name) continue;
        const int folder = call.folder == PathCall::none ? AT_FDCWD : notification.int_argument(call.folder);
        const auto path = notification.read_path(notification.argument(call.path));
        if (const auto location = locator_.locate(notification.thread(), folder, path, FinalLink::keep))
            paths.push_back(location->path);
        if (!exchanges) break;
    }
    return paths;
}

pid_t Inspector::process_of(const Notification& notification) const {
    const auto status =
        sys::try_read_file(sys::format("{}/status", notification.thread()), proc_).value_or("");
    return static_cast<pid_t>(sys::keyed_number(status, "Tgid:").value_or(0));
}

bool Inspector::is_caller(pid_t process, const Notification& notification) const {
    return process == notification.thread() || process == process_of(notification);
}

bool Inspector::is_for_proxy(const std::string& address, const Notification& notification) const {
    const auto endpoint = egress_ == nullptr ? std::nullopt : net::parse_endpoint(address);
    return endpoint && egress_->ports().has(endpoint->port) && !net::is_loopback(endpoint->address) &&
           !network_.has(address) && is_on_tcp(notification);
}

/// It changes folder because getxattr has no *at form, and the path /proc may be covered.
bool Inspector::is_on_tcp(const Notification& notification) const {
    const sys::Fd before = sys::open_path(".", O_PATH);
    std::array<char, 16> name{};
    const auto path = sys::format("{}/fd/{}", notification.thread(), notification.int_argument(0));
    if (::fchdir(proc_) == 0) ::getxattr(path.c_str(), "system.sockprotoname", name.data(), name.size() - 1);
    sys::check(::fchdir(before.get()), "leave /proc");
    return std::string_view{name.data()}.starts_with("TCP");
}

sys::Fd Inspector::copy_descriptor(const Notification& notification) const {
    const sys::Fd process = sys::open_process(process_of(notification));
    sys::Fd copy{sys::check(::syscall(SYS_pidfd_getfd, process.get(), notification.int_argument(0), 0),
                            "copy a descriptor")};
    notification.check_valid();
    return copy;
}

bool Inspector::unblocks_an_output(const Notification& notification) const {
    return Streams::is_output(proc_, notification.thread(), notification.int_argument(0)) &&
           notification.read<int>(notification.argument(2)) != 0;
}

void Inspector::inspect_paths(const std::string& name, const Notification& notification, bool asks_for_space,
                              Findings& found) const {
    for (const PathCall& call : violations::path_calls) {
        if (call.name != name) continue;
        const auto [access, final_link, takes_empty_path] = use_of(call, notification);
        if (access == Access::read && !plan_.observe.reads) continue;
        const bool has_path = call.path != PathCall::none && notification.argument(call.path) != 0;
        const auto path = has_path ? notification.read_path(notification.argument(call.path)) : "";
        const int folder = call.folder == PathCall::none ? AT_FDCWD : notification.int_argument(call.folder);
        if (path.empty() && !takes_empty_path && (has_path || folder == AT_FDCWD)) continue;
        // In a writable place, whether the file exists matters only for the space that it needs.
        const bool needs_only_place = access == Access::change || (access != Access::read && !asks_for_space);
        if (needs_only_place && final_link == FinalLink::keep) {
            const auto place = locator_.locate(notification.thread(), folder, path, FinalLink::ignore);
            if (place && violations::is_writable(place->path, places_)) continue;
        }
        auto location = locator_.locate(notification.thread(), folder, path, final_link);
        if (!location) continue;
        if (access == Access::update && violations::judge_path(access, *location, places_))
            location->is_of_database = is_of_database(location->path);
        if (const auto rule = violations::judge_path(access, *location, places_)) {
            found.attempts.push_back({*rule, location->path});
        } else if (asks_for_space) {
            note_space_needed(access, *location, found);
        }
    }
}

void Inspector::inspect_address(const std::string& address, bool binds, const Notification& notification,
                                Attempts& found) const {
    const auto path = unix_path_in(address);
    if (path.empty()) {
        const auto loopback =
            plan_.has_own_network() ? violations::Loopback::own : violations::Loopback::hosts;
        auto attempt = binds ? std::nullopt : violations::judge_address(address, loopback);
        if (!attempt || network_.has(address) || is_for_proxy(address, notification)) return;
        if (!plan_.proxied_ports.empty() && attempt->rule == violations::Rule::connection)
            attempt->rule = violations::Rule::host_not_allowed;
        found.push_back(std::move(*attempt));
        return;
    }
    const auto location =
        locator_.locate(notification.thread(), AT_FDCWD, path, binds ? FinalLink::keep : FinalLink::follow);
    if (!location) return;
    const auto rule = binds ? violations::judge_path(Access::create, *location, places_)
                            : violations::judge_socket(*location, places_);
    if (rule) found.push_back({*rule, location->path});
}

std::string read_address(const Notification& notification, std::uint64_t address, std::uint64_t size) {
    const auto length = static_cast<socklen_t>(size);
    return address == 0 || length > sizeof(sockaddr_storage) ? "" : notification.read(address, length);
}

std::string describe_call(const std::string& name, const Notification& notification) {
    if (name == "clone") return "clone(CLONE_NEW*)";
    if (name == "prctl") return "seccomp";  // The older way to load a filter.
    if (name == "ioctl") {
        const int request = notification.int_argument(1);
        if (request == TIOCSTI) return "ioctl(TIOCSTI)";
        return request == TIOCLINUX ? "ioctl(TIOCLINUX)" : "ioctl(TIOCSETD)";
    }
    if (name != "socket") return name;
    switch (const int family = notification.int_argument(0)) {
        case AF_VSOCK:
            return "socket(AF_VSOCK)";
        case AF_PACKET:
            return "socket(AF_PACKET)";
        case AF_ALG:
            return "socket(AF_ALG)";
        case AF_INET:
        case AF_INET6:
            return (notification.int_argument(1) & 0xF) == SOCK_DGRAM ? "socket(ICMP)" : "socket(SOCK_RAW)";
        default:
            return sys::format("socket({})", family);
    }
}

}  // namespace agentbox::cell
