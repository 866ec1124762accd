#pragma once

#include <sys/stat.h>

#include <map>
#include <optional>
#include <string>

#include "base/sys/poll_set.hpp"
#include "cell/files/change_tracker.hpp"
#include "cell/files/unread_edits.hpp"

namespace agentbox::cell {

/// Tells one version of an entry in an overlay's upper layer from another.
struct UpperVersion {
    protocol::Node::Kind kind{};
    std::uint64_t inode = 0;
    std::uint64_t size = 0;
    std::int64_t changed = 0;

    static UpperVersion of(const Listed& item);
    static UpperVersion of(const struct stat& status);
    bool operator==(const UpperVersion&) const = default;
};

/// Knows what the host has of one folder of `write`, and so what a round must send.
class UnsentChanges {
public:
    explicit UnsentChanges(int upper) : upper_{upper} {}

    /// Keeps only what the host lacks. Returns the paths that have gone and left no whiteout.
    std::vector<std::string> keep_only_unsent(Listing& listing, bool is_live);

    /// Whether a listing has the same entries as the last, whatever their contents.
    [[nodiscard]] bool has_same_names(const Listing& listing) const;

    struct Held {
        sys::Clock::time_point since = sys::Clock::now();
        sys::Clock::time_point last_sent = since;
        std::optional<UpperVersion> sent_while_open{};
    };
    /// Leaves a file for a later round, until `release`.
    Held& hold(const std::string& path) { return held_[path]; }
    void release(const std::string& path) { held_.erase(path); }
    [[nodiscard]] bool holds_any_since(sys::Clock::time_point time) const;

    /// What the upper layer has now.
    [[nodiscard]] std::optional<UpperVersion> version_at(const std::string& path) const;
    /// Whether the cell has done something to a path that the host has yet to learn.
    [[nodiscard]] bool has_change_at(const std::string& path) const;
    /// Init itself has just made a path what the host has, so that is no change of the cell's.
    void note_as_on_host(const std::string& path);
    /// Takes that back, since a program has changed the path meanwhile.
    void note_as_changed(const std::string& path);

    UnreadEdits& unread_edits() { return unread_edits_; }

private:
    using Kinds = std::map<std::string, protocol::Node::Kind>;
    using Versions = std::map<std::string, UpperVersion>;

    Kinds find_changes(Listing& listing, bool is_live);

    int upper_;
    ChangeTracker tracker_;
    UnreadEdits unread_edits_;
    Versions listed_;
    std::map<std::string, Held> held_;

    // The host has these two, although the tracker has not seen them.
    Versions from_host_;
    std::map<std::string, std::pair<UpperVersion, std::int64_t>> large_;  ///< Each with its time of access.
};

}  // namespace agentbox::cell
