#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "cell/files/change_tracker.hpp"
#include "cell/files/folder_watches.hpp"

namespace agentbox::cell {

/// Finds what each step of a session has changed in the workspace.
///
/// A small workspace is listed whole. In a large one, only the paths that may have changed are listed: those
/// for which inotify has had an event, and those that can change without one. Events never decide what is
/// reported, so a needless one costs only time. When in doubt, it lists everything.
class WorkspaceChanges {
public:
    explicit WorkspaceChanges(const CellContext& cell) : cell_{cell} {}

    /// Returns what has changed since the last call. `excluded` is as for list_files.
    Listing take(const protocol::Start& start, const std::multiset<std::string>& excluded);

    /// For changes that neither inotify nor the program's filter would show.
    void list_everything_next() { to_revisit_.reset(); }

private:
    using Paths = std::set<std::string>;

    void start_or_stop_watching(const Listing& listing, const std::string& place);
    void list_watched(Listing& listing, const protocol::Start& start,
                      const std::multiset<std::string>& excluded);
    std::optional<Paths> take_scope(const protocol::Start& start, const std::multiset<std::string>& excluded);
    [[nodiscard]] bool may_pass_bounds(const Listing& listing) const;
    std::optional<Paths> paths_to_revisit(const std::vector<Listed>& listed, Paths paths, int proc);

    const CellContext& cell_;
    ChangeTracker tracker_;
    std::unique_ptr<FolderWatches> watches_;
    int listings_until_retry_ = 0;  ///< After the watches have failed, or saved nothing.
    /// The next listing must look at these, whatever the events. If unset, it must look at everything.
    std::optional<Paths> to_revisit_;
    std::size_t open_files_ = 0;    ///< How many of them were open when that was last checked.
    std::uint64_t most_bytes_ = 0;  ///< That of the last listing.
};

}  // namespace agentbox::cell
