#pragma once

#include <string>
#include <vector>

#include "base/sys/fd.hpp"
#include "base/sys/mount.hpp"

namespace agentbox::levels {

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
