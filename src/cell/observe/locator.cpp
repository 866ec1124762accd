#include "cell/observe/locator.hpp"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::cell {
namespace {

using violations::Location;
using PathParts = std::vector<std::string_view>;

constexpr int most_links = 40;  // As the kernel allows.
constexpr std::string_view self = "/proc/self";

bool names_a_place(const std::string& proc_link) {
    return proc_link.starts_with('/') && !proc_link.ends_with(" (deleted)");
}

/// Has the kernel confirm in one call that a path has no links, and so leads where it says. Returns nothing
/// if it may not, or if a walk is as quick.
std::optional<Location> try_as_spelled(std::string path, const PathParts& parts, FinalLink final_link) {
    const bool ignores_last = final_link == FinalLink::ignore;
    if (parts.size() < (ignores_last ? 3 : 2) || parts.back() == "." || std::ranges::count(parts, "..") > 0)
        return std::nullopt;
    for (const auto part : parts) {
        if (part != ".") path.append(path.ends_with('/') ? "" : "/").append(part);
    }
    if (sys::is_within(path, "/proc")) return std::nullopt;
    open_how how{};
    how.flags = O_PATH | O_CLOEXEC | (final_link == FinalLink::keep ? O_NOFOLLOW : 0);
    how.resolve = RESOLVE_NO_SYMLINKS;
    const auto examined = ignores_last ? sys::parent_of(path) : path;
    const sys::Fd found{::syscall(SYS_openat2, AT_FDCWD, examined.c_str(), &how, sizeof how)};
    if (!found && errno != ENOENT) return std::nullopt;
    return Location{std::move(path), static_cast<bool>(found)};
}

/// The kernel cannot follow links for init: /proc/self would be init's, and a missing part would end its
/// walk.
std::optional<Location> walk_path(int proc, pid_t thread, std::string start, const PathParts& parts,
                                  FinalLink final_link) {
    Location reached{std::move(start), true};
    std::vector<std::string> pending{parts.rbegin(), parts.rend()};
    for (int links = 0; !pending.empty();) {
        const auto part = std::move(pending.back());
        pending.pop_back();
        if (part == ".") continue;
        auto next = part == ".." ? sys::parent_of(reached.path) : sys::join(reached.path, part);
        if (next == self || next == "/proc/thread-self") {
            reached.path = self;
            continue;
        }
        if (pending.empty() && final_link == FinalLink::ignore) return Location{std::move(next)};
        const auto target =
            sys::is_within(next, self)
                ? sys::try_read_link(proc, sys::format("{}{}", thread, next.substr(self.size())))
                : sys::try_read_link(AT_FDCWD, next);
        reached.exists = target || errno == EINVAL;
        if (!target || (pending.empty() && final_link == FinalLink::keep)) {
            reached.path = std::move(next);
            continue;
        }
        const bool is_of_a_process = next.starts_with("/proc/") && reached.path != "/proc";
        if (++links > most_links || (is_of_a_process && !names_a_place(*target))) return std::nullopt;
        if (target->starts_with('/')) reached.path = "/";
        const auto more = sys::split(*target, "/");
        pending.insert(pending.end(), more.rbegin(), more.rend());
    }
    return reached;
}

}  // namespace

std::optional<Location> Locator::locate(pid_t thread, int folder, const std::string& path,
                                        FinalLink final_link) {
    auto start = path.starts_with('/') ? "/" : path_of_folder(thread, folder);
    if (!start || !names_a_place(*start)) return std::nullopt;
    const auto parts = sys::split(path, "/");
    if (auto location = try_as_spelled(*start, parts, final_link)) return location;
    return walk_path(proc_, thread, std::move(*start), parts, final_link);
}

std::optional<std::string> Locator::path_of_folder(pid_t thread, int folder) {
    const auto link = [&] {
        return folder == AT_FDCWD ? sys::format("{}/cwd", thread) : sys::format("{}/fd/{}", thread, folder);
    };
    if (std::exchange(last_folder_, {thread, folder}) == std::pair{thread, folder}) {
        if (!last_link_)
            last_link_ = sys::Fd{::openat(proc_, link().c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC)};
        // This fails if the thread has ended, even if another now has its id.
        if (auto path = sys::try_read_link(last_link_.get(), "")) return path;
    }
    last_link_.close();
    return sys::try_read_link(proc_, link());
}

}  // namespace agentbox::cell
