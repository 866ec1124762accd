#include "cell/observe/metadata_broker.hpp"

#include <unistd.h>

#include <array>
#include <filesystem>
#include <optional>

#include "base/sys/architecture.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"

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

}  // namespace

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

}  // namespace agentbox::cell
