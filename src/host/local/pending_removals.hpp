#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/protocol/hide_patterns.hpp"

namespace agentbox::host {

/// Removes from a folder of `write` what a cell has removed from its view, and loses nothing else.
///
/// A move arrives as a removal and an addition, in either order. So files go only at the end of a round,
/// when it is known which additions were left out.
class PendingRemovals {
public:
    struct Callbacks {
        /// The time of modification with which the cell last wrote a path, if it did.
        std::function<std::optional<std::int64_t>(const std::string& path)> time_from_cell;
        std::function<void(const std::string& path)> on_removed;
        std::function<void(const std::string& path, const std::string& reason)> on_kept;
        /// Whether the cell has been shown a file as it is now. Without this, a file's times must tell.
        std::function<bool(const std::string& path, const struct stat& status)> has_cell_seen{};
    };

    static constexpr std::int64_t just_now = std::numeric_limits<std::int64_t>::max();

    /// `top` and `hiding` must outlive it.
    PendingRemovals(int top, const protocol::HidePatterns& hiding, Callbacks callbacks);

    /// Plans to remove a path and what is in it. A file that the host has changed after `earliest`, the
    /// first moment at which the cell may have removed it, stays. Throws std::system_error.
    void add(const std::string& path, std::int64_t earliest = just_now);
    [[nodiscard]] bool contains(const std::string& path) const { return planned_.contains(path); }

    /// The path has been written again.
    void cancel(const std::string& path) { planned_.erase(path); }

    /// Notes an addition that was left out, so that a file from which it may have been moved stays.
    void keep_like(std::uint64_t size, std::int64_t modified) { keep(hash_of(size, modified)); }
    void keep_named(const std::string& name) { keep(std::hash<std::string>{}(name)); }

    /// Carries out what is planned for one path, and for what is in it.
    void carry_out(const std::string& path);
    /// Carries out now what is planned for the files that the cell wrote, which count towards its limit.
    void make_room();
    /// For when all that files may have been moved to has come.
    void end_round();

private:
    using Planned = std::map<std::string, std::size_t>;  ///< Each path, with its hash_of.

    static std::size_t hash_of(std::uint64_t size, std::int64_t modified);
    void plan(const std::string& path, std::int64_t earliest, bool is_named_by_cell);
    void keep(std::size_t hash);
    void carry_out(Planned::iterator first, Planned::iterator last);
    void remove(const std::string& path, std::size_t hash);

    int top_;
    const protocol::HidePatterns* hiding_;
    Callbacks callbacks_;
    std::int64_t began_;
    Planned planned_;
    std::set<std::string> from_cell_;   ///< The files among them that make_room would remove.
    std::set<std::size_t> kept_;        ///< Hashes of the additions that this round has left out.
    std::set<std::uint64_t> unlinked_;  ///< Inodes with other names, whose time of change we have moved.
};

}  // namespace agentbox::host
