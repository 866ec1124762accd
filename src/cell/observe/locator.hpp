#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "base/sys/fd.hpp"
#include "model/violations/judge.hpp"

namespace agentbox::cell {

/// What to do with the last part of a path.
enum class FinalLink : std::uint8_t {
    follow,
    keep,
    ignore,  ///< As `keep`, but it saves a system call, and the location's `exists` means nothing.
};

/// Resolves paths as the program's threads would. It remembers no path, since any may change unseen.
class Locator {
public:
    explicit Locator(int proc) : proc_{proc} {}

    /// Resolves a thread's path from its descriptor `folder`, or from AT_FDCWD. Parts that do not exist are
    /// kept as spelled, and the thread's own folder of /proc is given as /proc/self. Returns nothing for a
    /// pipe, a deleted file or anything else with no path.
    std::optional<violations::Location> locate(pid_t thread, int folder, const std::string& path,
                                               FinalLink final_link);

private:
    std::optional<std::string> path_of_folder(pid_t thread, int folder);

    int proc_;
    std::pair<pid_t, int> last_folder_;
    /// The link in /proc for `last_folder_`, once that has been asked for twice in a row. Finding such a link
    /// costs more than reading it, and it always gives the thread's current folder.
    sys::Fd last_link_;
};

}  // namespace agentbox::cell
