#pragma once

#include <string>

#include "sys/fd.hpp"

namespace agentbox::limits {

/// A cgroup that this process made for its cells. It is locked while in use, so that whoever comes next
/// can tell one that a killed process left behind, and remove it.
class OwnedGroup {
public:
    explicit OwnedGroup(const std::string& parent);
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
};

}  // namespace agentbox::limits
