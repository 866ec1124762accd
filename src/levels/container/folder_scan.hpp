#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/protocol/hide_patterns.hpp"
#include "base/sys/fd.hpp"
#include "base/sys/mount.hpp"

namespace agentbox::levels {

/// What in an input folder needs a mount of its own. Paths are relative to it, and parents come first.
struct FolderScan {
    /// Submounts, and what a cell could not read as the owner of the folder around it.
    std::vector<std::string> parts;
    std::vector<std::string> sockets_and_pipes;
    bool all_public = true;  ///< Every user may read everything, the folder itself included.
};

/// Walks one mount's tree, without entering the parts. With `check_owners` off, permissions are ignored.
FolderScan scan_folder(int folder, bool check_owners);

/// Whether every user may read a file, or list and enter a folder.
bool is_public(unsigned mode);

/// Throws if `errno` is a temporary shortage, which must not be mistaken for a missing file or feature.
void fail_on_shortage(std::string_view action);

/// Returns the hidden paths in an open folder, without their contents. It follows no link.
std::vector<std::string> find_hidden(int folder, const protocol::HidePatterns& hiding);

/// Makes `place` an overlay layer of whiteouts, which removes the hidden paths when it is above `folder`.
void make_mask(const std::string& place, int folder, const std::vector<std::string>& hidden,
               std::optional<unsigned> owner);

/// Notices where the spawner's mounts have fallen behind the host's. The kernel passes a later mount or
/// unmount on only if the mount around it is shared, and in a container it usually is not.
class HostMounts {
public:
    /// Must come before the spawner leaves the host's mount namespace.
    HostMounts();

    /// Throws PolicyError if the spawner would find other files at `path` than the host does.
    void require_same_at(const std::string& path, sys::Submounts submounts);

    /// Goes by the last check. It is false while the host's mounts have never changed.
    [[nodiscard]] bool may_have_later_mount_in(const std::string& folder) const;

private:
    void compare();

    sys::Fd table_;
    bool is_compared_ = true;
    std::vector<std::string> points_;
    std::vector<std::string> differing_points_;
};

}  // namespace agentbox::levels
