#include "cell/observe/locate.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <vector>

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::cell {
namespace {

constexpr int most_links = 40;  // As the kernel allows.
constexpr std::string_view self = "/proc/self";

bool names_a_place(const std::string& proc_link) {
    return proc_link.starts_with('/') && !proc_link.ends_with(" (deleted)");
}

}  // namespace

/// The kernel cannot do this walk for init: /proc/self would be init's, and a missing part would end it.
std::optional<violations::Location> locate(int proc, pid_t thread, int folder, const std::string& path,
                                           FinalLink final_link) {
    violations::Location reached{"/", true};
    if (!path.starts_with('/')) {
        auto start = sys::try_read_link(proc, folder == AT_FDCWD ? sys::format("{}/cwd", thread)
                                                                 : sys::format("{}/fd/{}", thread, folder));
        if (!start || !names_a_place(*start)) return std::nullopt;
        reached.path = std::move(*start);
    }
    std::vector<std::string> pending;
    const auto push = [&](std::string_view more) {
        const auto parts = sys::split(more, "/");
        pending.insert(pending.end(), parts.rbegin(), parts.rend());
    };
    push(path);
    for (int links = 0; !pending.empty();) {
        const auto part = std::move(pending.back());
        pending.pop_back();
        if (part == ".") continue;
        auto next = part == ".." ? sys::parent_of(reached.path) : sys::join(reached.path, part);
        if (next == self || next == "/proc/thread-self") {
            reached.path = self;
            continue;
        }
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
        push(*target);
    }
    return reached;
}

}  // namespace agentbox::cell
