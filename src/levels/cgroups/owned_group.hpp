#pragma once

#include <string>

#include "base/sys/fd.hpp"

namespace agentbox::cgroups {

/// A cgroup that this process made for its cells. It is locked while in use, so that whoever comes next
/// can tell one that a killed process left behind, and remove it.
class OwnedGroup {
public:
    explicit OwnedGroup(const std::string& parent);

    /// A tenant's group, which other processes may share. The last to release it removes it.
    OwnedGroup(const std::string& parent, const std::string& shared_name);
    OwnedGroup(OwnedGroup&&) noexcept = default;
    OwnedGroup& operator=(OwnedGroup&&) = delete;
    OwnedGroup(const OwnedGroup&) = delete;
    OwnedGroup& operator=(const OwnedGroup&) = delete;
    ~OwnedGroup();

    [[nodiscard]] int fd() const { return folder_.get(); }
    [[nodiscard]] const std::string& path() const { return path_; }

private:
    std::string path_;
    sys::Fd folder_;
    bool is_shared_ = false;
};

}  // namespace agentbox::cgroups
