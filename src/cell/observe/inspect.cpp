#include "cell/observe/inspect.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/net/address.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "cell/init/streams.hpp"
#include "cell/observe/locate.hpp"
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

Use use_of(const PathCall& call, const Notice& notice) {
    using enum PathCall::Flags;
    const auto unless = [](bool keeps) { return keeps ? FinalLink::keep : FinalLink::follow; };
    if (call.flags_at == PathCall::none) return {call.access, unless(call.flags == no_follow)};
    auto flags = notice.argument(call.flags_at);
    if (call.flags == at)
        return {call.access, unless((flags & AT_SYMLINK_NOFOLLOW) != 0), (flags & AT_EMPTY_PATH) != 0};
    if (call.flags == open_how) flags = notice.read<std::uint64_t>(flags);
    const bool must_be_new = (flags & O_CREAT) != 0 && (flags & O_EXCL) != 0;
    return {violations::access_of_open(flags), unless(must_be_new || (flags & O_NOFOLLOW) != 0)};
}

std::vector<std::string> addresses_in(const std::string& name, const Notice& notice) {
    const auto of_message = [&](std::uint64_t at) {
        const auto message = notice.read<msghdr>(at);
        return read_address(notice, reinterpret_cast<std::uintptr_t>(message.msg_name),
                            std::min<std::size_t>(message.msg_namelen, sizeof(sockaddr_storage)));
    };
    if (name == "connect" || name == "bind")
        return {read_address(notice, notice.argument(1), notice.argument(2))};
    if (name == "sendto") return {read_address(notice, notice.argument(4), notice.argument(5))};
    if (name == "sendmsg") return {of_message(notice.argument(1))};
    std::vector<std::string> addresses;
    const auto count = name == "sendmmsg" ? std::min<unsigned>(notice.int_argument(2), UIO_MAXIOV) : 0;
    addresses.reserve(count);
    for (std::size_t index = 0; index < count; ++index)
        addresses.push_back(of_message(notice.argument(1) + (index * sizeof(mmsghdr))));
    return addresses;
}

/// An SQLite file, or the journal of one.
bool is_of_database(std::string path) {
    constexpr std::string_view header = "SQLite format 3";
    if (path.ends_with("-wal") || path.ends_with("-shm")) path.resize(path.rfind('-'));
    const auto status = sys::try_status(path);
    if (!status || !S_ISREG(status->st_mode) || status->st_size == 0) return false;
    const sys::Fd file{::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC)};
    std::string start(header.size(), '\0');
    return ::read(file.get(), start.data(), start.size()) > 0 && start == header;
}

bool makes_a_device(const std::string& name, const Notice& notice) {
    const auto mode = name.starts_with("mknod") ? notice.argument(name == "mknod" ? 1 : 2) : 0;
    return S_ISCHR(mode) || S_ISBLK(mode);
}

/// Its argument 0. An attribute has no call that takes a folder, and /proc may be covered.
bool is_on_tcp(int proc, const Notice& notice) {
    const sys::Fd before = sys::open_path(".", O_PATH);
    std::array<char, 16> name{};
    const auto path = sys::format("{}/fd/{}", notice.thread(), notice.int_argument(0));
    if (::fchdir(proc) == 0) ::getxattr(path.c_str(), "system.sockprotoname", name.data(), name.size() - 1);
    sys::check(::fchdir(before.get()), "leave /proc");
    return std::string_view{name.data()}.starts_with("TCP");
}

/// Empty for an abstract address, or another family's.
std::string unix_path_in(std::string_view address) {
    sa_family_t family = AF_UNSPEC;
    address.remove_prefix(address.copy(reinterpret_cast<char*>(&family), sizeof family));
    return family == AF_UNIX ? std::string{address.substr(0, address.find('\0'))} : "";
}

}  // namespace

std::vector<violations::Attempt> Inspector::inspect(const std::string& name, const Notice& notice) const {
    Attempts found;
    inspect_paths(name, notice, found);
    for (const auto& address : addresses_in(name, notice))
        inspect_address(address, name == "bind", notice, found);
    if (name == "close" &&
        ::faccessat(proc_, sys::format("{}/fd/{}", notice.thread(), notice.int_argument(0)).c_str(), F_OK,
                    AT_SYMLINK_NOFOLLOW) == 0) {
        found.push_back(violations::limit_hit(violations::Rule::open_files));
    }
    if (makes_a_device(name, notice)) found.push_back({violations::Rule::forbidden_call, "mknod(device)"});
    if (!found.empty()) notice.confirm();
    return found;
}

bool Inspector::is_caller(pid_t process, const Notice& notice) const {
    const auto status = sys::try_read_file(sys::format("{}/status", notice.thread()), proc_).value_or("");
    return process == notice.thread() ||
           std::cmp_equal(process, sys::keyed_number(status, "Tgid:").value_or(0));
}

bool Inspector::unblocks_an_output(const Notice& notice) const {
    return Streams::is_output(proc_, notice.thread(), notice.int_argument(0)) &&
           notice.read<int>(notice.argument(2)) != 0;
}

void Inspector::inspect_paths(const std::string& name, const Notice& notice, Attempts& found) const {
    for (const PathCall& call : violations::path_calls) {
        if (call.name != name) continue;
        const auto [access, final_link, takes_empty_path] = use_of(call, notice);
        if (access == Access::read && !plan_.observe.reads) continue;
        const bool has_path = call.path != PathCall::none && notice.argument(call.path) != 0;
        const auto path = has_path ? notice.read_path(notice.argument(call.path)) : "";
        const int folder = call.folder == PathCall::none ? AT_FDCWD : notice.int_argument(call.folder);
        if (path.empty() && !takes_empty_path && (has_path || folder == AT_FDCWD)) continue;
        auto location = locate(proc_, notice.thread(), folder, path, final_link);
        if (!location) continue;
        if (access == Access::update && violations::judge_path(access, *location, places_))
            location->is_of_database = is_of_database(location->path);
        if (const auto rule = violations::judge_path(access, *location, places_))
            found.push_back({*rule, location->path});
    }
}

void Inspector::inspect_address(const std::string& address, bool binds, const Notice& notice,
                                Attempts& found) const {
    const auto path = unix_path_in(address);
    if (path.empty()) {
        const auto loopback = plan_.process ? violations::Loopback::hosts : violations::Loopback::own;
        auto attempt = binds ? std::nullopt : violations::judge_address(address, loopback);
        if (!attempt) return;
        const auto port = net::parse_endpoint(address).value_or(net::Endpoint{}).port;
        if (provisions_ != nullptr && provisions_->is_proxied(port) && is_on_tcp(proc_, notice))
            return;  // The proxy judges it.
        if (!plan_.proxied_ports.empty() && attempt->rule == violations::Rule::connection)
            attempt->rule = violations::Rule::host_not_allowed;
        found.push_back(std::move(*attempt));
        return;
    }
    const auto location =
        locate(proc_, notice.thread(), AT_FDCWD, path, binds ? FinalLink::keep : FinalLink::follow);
    if (!location) return;
    const auto rule = binds ? violations::judge_path(Access::create, *location, places_)
                            : violations::judge_socket(*location, places_);
    if (rule) found.push_back({*rule, location->path});
}

std::string read_address(const Notice& notice, std::uint64_t address, std::uint64_t size) {
    const auto length = static_cast<socklen_t>(size);
    return address == 0 || length > sizeof(sockaddr_storage) ? "" : notice.read(address, length);
}

std::string describe_call(const std::string& name, const Notice& notice) {
    if (name == "clone") return "clone(CLONE_NEW*)";
    if (name == "prctl") return "seccomp";  // The older way to load a filter.
    if (name == "ioctl") {
        const int request = notice.int_argument(1);
        if (request == TIOCSTI) return "ioctl(TIOCSTI)";
        return request == TIOCLINUX ? "ioctl(TIOCLINUX)" : "ioctl(TIOCSETD)";
    }
    if (name != "socket") return name;
    switch (const int family = notice.int_argument(0)) {
        case AF_VSOCK:
            return "socket(AF_VSOCK)";
        case AF_PACKET:
            return "socket(AF_PACKET)";
        case AF_ALG:
            return "socket(AF_ALG)";
        case AF_INET:
        case AF_INET6:
            return (notice.int_argument(1) & 0xF) == SOCK_DGRAM ? "socket(ICMP)" : "socket(SOCK_RAW)";
        default:
            return sys::format("socket({})", family);
    }
}

}  // namespace agentbox::cell
