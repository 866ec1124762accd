#pragma once

#include <sys/inotify.h>
#include <sys/stat.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "cell/files/listing.hpp"

namespace agentbox::cell {

/// Learns from inotify which paths of a listed tree have been opened or changed.
///
/// An overlay's folder has two watches. Only the upper layer shows a copy-up, and only the view reliably
/// shows what is then done to the copy.
class FolderWatches {
public:
    /// `place` is where programs see the tree.
    FolderWatches(const Listing& listing, const std::string& place);

    /// Whether the host's user, or this session, has run out of its allowance. Nothing else is of use then.
    [[nodiscard]] bool has_failed() const { return has_failed_; }

    /// Whether the listing has the same top as the one that this was made for.
    [[nodiscard]] bool is_for(const Listing& listing) const;

    /// Returns the paths since the last call. Anything inside one of them may have changed too. Returns
    /// nothing if that is so of the whole tree, or events were lost.
    std::optional<std::set<std::string>> take_touched();

    /// A listing that covers those paths must then call this for each folder that it lists whole.
    void watch(int folder, const std::string& path);
    /// Removes the watches within those paths whose folders the listing has not found.
    void remove_unconfirmed();

private:
    using Permissions = std::tuple<mode_t, uid_t, gid_t>;

    struct Folder {
        Permissions permissions;
        std::vector<int> watches;
    };

    static Permissions permissions_of(int folder);
    void mark_unconfirmed(const std::set<std::string>& touched);
    void add_watch(int folder, const std::string& path);
    void read_events();
    void note_event(const inotify_event& event, std::string_view name);
    [[nodiscard]] bool has_same_permissions(const std::string& path) const;

    sys::Fd top_;
    sys::Fd view_;  ///< Empty unless `top_` is an upper layer.
    sys::Fd inotify_;
    bool has_failed_ = false;
    std::map<std::string, Folder> folders_;
    std::map<int, std::string> paths_;  ///< Of each watch.
    std::set<int> unconfirmed_;         ///< Watches of folders that the current listing has yet to find.
    std::size_t folders_since_reading_ = 0;
    std::set<std::string> touched_;  ///< The top's path is empty.
};

}  // namespace agentbox::cell
