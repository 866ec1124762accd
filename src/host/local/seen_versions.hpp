#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/local/seen_indexes.hpp"

namespace agentbox::host {

/// The status of a path in a folder of `write`, following no link. Empty if there is nothing.
std::optional<struct stat> status_beneath(int top, const std::string& path);

/// Tells one version of a file of the host from another.
struct HostVersion {
    std::uint64_t inode = 0;  ///< 0 where there is no file.
    std::int64_t size = 0;
    std::int64_t modified = 0;
    std::uint32_t mode = 0;

    static HostVersion of(const std::optional<struct stat>& status);
    [[nodiscard]] bool has_contents_of(const HostVersion& other) const {
        return inode == other.inode && size == other.size && modified == other.modified;
    }
    bool operator==(const HostVersion&) const = default;
};

/// Which version of each file in a folder of `write` the cell has: one that it wrote or was shown, or else
/// the one from before it began.
class SeenVersions {
public:
    /// `top` is the open folder, and must outlive it.
    explicit SeenVersions(int top);

    [[nodiscard]] std::int64_t began() const { return began_; }

    void note(const std::string& path, HostVersion version);
    /// The same for a version that the cell has been shown. `take_back_shown` undoes it.
    void note_shown(const std::string& path, HostVersion version);
    void take_back_shown(const std::string& path);
    /// Call it before the host can have refreshed a git index that the cell has had from the start.
    void note_if_old_index(const std::string& path);
    /// Counts a git index as seen if it has the entries of the version that was.
    void note_if_refreshed_index(const std::string& path, const struct stat& status);
    void forget_within(const std::string& path);

    /// Until `forget_removals`, this tells the cell's own removal from somebody else's.
    void note_removal(const std::string& path);
    void forget_removals();

    [[nodiscard]] std::optional<HostVersion> find(const std::string& path) const;
    /// An empty `folder` is the top.
    [[nodiscard]] std::vector<std::string> paths_in(const std::string& folder) const;

    /// Whether the cell knows the contents that a file has now.
    bool has_seen(const std::string& path, const struct stat& status);

private:
    int top_;
    std::int64_t began_;
    SeenIndexes indexes_{top_};
    std::map<std::string, HostVersion> before_shown_;
    std::map<std::string, HostVersion> versions_;
    std::vector<std::string> removed_;
    /// Old files with several names, by inode. Replacing one name moves the others' time of change.
    std::map<std::uint64_t, HostVersion> linked_;
};

}  // namespace agentbox::host
