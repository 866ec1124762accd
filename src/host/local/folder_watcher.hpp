#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>

#include "base/protocol/hide_patterns.hpp"
#include "base/sys/poll_set.hpp"

namespace agentbox::host {

/// Notices changes in those parts of a folder of the host that a cell may read. Of what is hidden, it
/// notices only the topmost name.
class FolderWatcher {
public:
    struct Callbacks {
        std::function<void(const std::string& path)> on_change;
        /// Anything in a folder may have gone or changed with no event, as when the folder is moved. The
        /// top's path is empty.
        std::function<void(const std::string& folder)> on_unknown_changes;
        std::function<void(const std::string& folder)> on_watched;
    };

    /// It starts a moment later, so that a short call pays nothing, and then finds what has changed `since`.
    /// `top` and `hiding` must outlive it.
    FolderWatcher(int top, const protocol::HidePatterns& hiding, std::int64_t since, Callbacks callbacks);

    /// Makes progress without waiting.
    void watch(sys::PollSet& events);
    void read_events();

    /// Whether the cell could read this file or folder through its own mount.
    [[nodiscard]] bool is_readable_by_cell(const struct stat& status) const;

private:
    struct Unvisited {
        std::string path;
        bool is_new = false;  ///< All that is in it counts as changed.
    };

    void scan_all();
    void visit(const Unvisited& folder);
    void handle(int watch, std::uint32_t mask, const std::string& name);

    int top_;
    uid_t owner_;
    const protocol::HidePatterns* hiding_;
    std::int64_t since_;
    Callbacks callbacks_;
    std::optional<sys::Clock::time_point> starts_at_;
    sys::Fd inotify_;
    std::map<int, std::string> watched_;
    std::deque<Unvisited> unvisited_;
};

}  // namespace agentbox::host
