#include "levels/container/private_copy.hpp"

#include <sys/sendfile.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"

namespace agentbox::levels {
namespace {

constexpr std::uint64_t least_charge = 1024;  // An empty file takes memory too.

/// `from` was opened with O_PATH, so no device or pipe was touched, and its kind cannot change.
void copy(int from, const std::string& to, std::uint64_t& room) {
    const auto status = sys::status_of(from);
    const std::uint64_t size = S_ISREG(status.st_mode) ? status.st_size : 0;
    if (std::max(size, least_charge) > room) {
        throw PolicyError{
            "only its owner may read it, its file system has no idmapped mounts, and it is larger than "
            "limits.disk, so it cannot be copied. Make it readable with chmod -R o+rX, or raise limits.disk"};
    }
    room -= std::max(size, least_charge);

    const auto reopened = [&] { return sys::open_path(sys::format("/proc/self/fd/{}", from), O_RDONLY); };
    if (S_ISDIR(status.st_mode)) {
        sys::make_folders(to);
        for (const auto& name : sys::list_folder(reopened().get())) {
            const auto child = sys::try_open_beneath(from, name, O_PATH | O_NOFOLLOW);
            if (child) copy(child.get(), sys::join(to, name), room);
        }
    } else if (S_ISLNK(status.st_mode)) {
        std::array<char, PATH_MAX + 1> target{};
        sys::check(::readlinkat(from, "", target.data(), PATH_MAX), "read a link");
        sys::check(::symlink(target.data(), to.c_str()), "copy a link");
    } else if (S_ISREG(status.st_mode)) {
        const auto source = reopened();
        const auto file =
            sys::open_path(to, O_WRONLY | O_CREAT | O_EXCL, (status.st_mode & S_IXUSR) != 0 ? 0755 : 0644);
        for (auto left = size; left > 0;) {
            const auto count = sys::check(::sendfile(file.get(), source.get(), nullptr, left), "copy a file");
            left = count == 0 ? 0 : left - count;
        }
        const std::array times{status.st_atim, status.st_mtim};
        ::futimens(file.get(), times.data());
    }
}

}  // namespace

void copy_for_everyone(int from, const std::string& to, std::uint64_t most) {
    copy(from, to, most);
}

}  // namespace agentbox::levels
