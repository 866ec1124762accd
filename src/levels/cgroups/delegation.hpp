#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/protocol/plan.hpp"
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

/// The folder of this process's group for a v1 controller, or for v2 if that is empty.
std::optional<std::string> own_group(std::string_view controller);

/// Whether a file such as cgroup.controllers has this word.
bool file_lists(const std::string& path, std::string_view word);

struct Delegation {
    std::string folder;
    bool may_enable_controllers = true;

    /// The tightest limits on the host's own service, by file. A new systemd scope is outside them.
    std::map<std::string, std::string> limits_left_behind{};
};

/// Returns a v2 group with no process of its own, under which cells can be made, or nothing if the host has
/// no v2 controllers. It may move this process, but moves the host only if the plan says so.
std::optional<Delegation> obtain_v2_group(const protocol::LimitPlan& limits);

}  // namespace agentbox::cgroups
