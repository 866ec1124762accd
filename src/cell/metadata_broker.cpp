#include "cell/metadata_broker.hpp"

#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <filesystem>
#include <optional>

#include "sys/architecture.hpp"
#include "sys/check.hpp"
#include "sys/file.hpp"
#include "sys/path.hpp"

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

/// The thread that is waiting for an answer.
class Caller {
public:
    explicit Caller(pid_t thread) : proc_{fmt::format("/proc/{}/", thread)} {}

    [[nodiscard]] std::string read(std::uint64_t address, std::size_t most) const {
        std::string bytes(most, '\0');
        const auto count = ::pread(sys::open_path(proc_ + "mem", O_RDONLY).get(), bytes.data(), most,
                                   static_cast<off_t>(address));
        if (count <= 0) refuse(EFAULT);
        bytes.resize(count);
        return bytes;
    }

    [[nodiscard]] sys::Fd open_target(const Request& request) const {
        std::string path;
        if (request.path) {
            path = read(*request.path, PATH_MAX);
            if (path.find('\0') == std::string::npos) refuse(ENAMETOOLONG);
            path.resize(path.find('\0'));
            if (path.empty() && (request.flags & AT_EMPTY_PATH) == 0) refuse(ENOENT);
        }
        if (constexpr std::string_view self = "/proc/self/"; path.starts_with(self))
            path = proc_ + path.substr(self.size());
        sys::Fd folder;
        if (!path.starts_with('/')) {
            folder = sys::open_path(
                request.folder == AT_FDCWD ? proc_ + "cwd" : fmt::format("{}fd/{}", proc_, request.folder),
                O_PATH);
        }
        if (path.empty()) return folder;
        return sys::open_at(folder.get(), path,
                            O_PATH | ((request.flags & AT_SYMLINK_NOFOLLOW) != 0 ? O_NOFOLLOW : 0));
    }

private:
    std::string proc_;
};

void perform(int listener, seccomp_notif& notice, const std::string& folder) {
    const Request request = decode(notice.data);
    const Caller caller{static_cast<pid_t>(notice.pid)};
    const sys::Fd target = caller.open_target(request);
    std::array<timespec, 2> times{{{0, UTIME_NOW}, {0, UTIME_NOW}}};
    if (request.change == Change::times && request.values[0] != 0 &&
        caller.read(request.values[0], sizeof times)
                .copy(reinterpret_cast<char*>(times.data()), sizeof times) != sizeof times) {
        refuse(EFAULT);
    }
    sys::check(::ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &notice.id),
               "find the caller");  // Its number may be reused.

    const auto handle = fmt::format("/proc/self/fd/{}", target.get());
    const std::string place = std::filesystem::read_symlink(handle);
    if (place == folder || !sys::is_within(place, folder)) refuse(EACCES);
    const auto [first, second] = request.values;
    if (request.change == Change::mode) sys::check(::chmod(handle.c_str(), first & 01777U), "chmod");
    if (request.change == Change::owner)
        sys::check(::fchownat(target.get(), "", first, second, AT_EMPTY_PATH), "chown");
    if (request.change == Change::times)
        sys::check(::utimensat(target.get(), "", times.data(), AT_EMPTY_PATH), "utimes");
}

}  // namespace

void answer_metadata_call(int listener, const std::string& folder) {
    pollfd pending{listener, POLLIN,
                   0};  // It also wakes when the last process ends, and receiving would block.
    if (::poll(&pending, 1, 0) <= 0 || (pending.revents & POLLIN) == 0) return;
    seccomp_notif notice{};
    if (::ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice) != 0) return;  // The caller was interrupted.
    seccomp_notif_resp answer{};
    answer.id = notice.id;
    try {
        perform(listener, notice, folder);
    } catch (const std::system_error& error) {
        answer.error = -error.code().value();
    }
    ::ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

}  // namespace agentbox::cell
