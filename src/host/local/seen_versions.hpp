#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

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
    SeenVersions();

    [[nodiscard]] std::int64_t began() const { return began_; }

    void note(const std::string& path, HostVersion version) { versions_[path] = version; }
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
    std::int64_t began_;
    std::map<std::string, HostVersion> versions_;
    std::vector<std::string> removed_;
    /// Old files with several names, by inode. Replacing one name moves the others' time of change.
    std::map<std::uint64_t, HostVersion> linked_;
};

}  // namespace agentbox::host
