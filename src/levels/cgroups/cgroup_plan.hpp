#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/protocol/plan.hpp"
#include "base/sys/mount.hpp"

// Pure functions from limits to the values of cgroup files.
namespace agentbox::cgroups {

struct ControlFileValue {
    std::string file;
    std::string value;
    int harmless_error = 0;     ///< An errno that still leaves the limit held.
    bool is_inherited = false;  ///< A new group takes it from its parent.

    bool operator==(const ControlFileValue&) const = default;
};

/// `disks` are "major:minor" numbers. A controller that has nothing to hold gets no settings.
std::vector<ControlFileValue> v2_settings(std::string_view controller, const protocol::LimitPlan& limits,
                                          const std::vector<std::string>& disks);
std::vector<ControlFileValue> v1_settings(std::string_view controller, const protocol::LimitPlan& limits,
                                          const std::vector<std::string>& disks);

/// The quota is part of it, so that two policies with a tenant's name in common do not set each other's.
std::string group_name(const protocol::QuotaPlan& quota);

/// The folder of a process's group, from its /proc/PID/cgroup. An empty controller means v2.
std::optional<std::string> group_folder(std::string_view controller, std::string_view membership,
                                        const std::vector<sys::MountInfo>& mounts);

}  // namespace agentbox::cgroups
