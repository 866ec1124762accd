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
    int harmless_error = 0;     ///< An errno after which the limit is still enforced.
    bool is_inherited = false;  ///< A new group takes it from its parent.

    bool operator==(const ControlFileValue&) const = default;
};

/// `disks` are "major:minor" numbers. A controller with no limit to enforce gets no settings.
std::vector<ControlFileValue> v2_settings(std::string_view controller, const protocol::LimitPlan& limits,
                                          const std::vector<std::string>& disks);
std::vector<ControlFileValue> v1_settings(std::string_view controller, const protocol::LimitPlan& limits,
                                          const std::vector<std::string>& disks);

/// Names a tenant's group. The quota is part of the name, so that two policies with the same tenant do not
/// overwrite each other's.
std::string group_name(const protocol::QuotaPlan& quota);

/// The folder of a process's group, from its /proc/PID/cgroup. An empty controller means v2.
std::optional<std::string> group_folder(std::string_view controller, std::string_view membership,
                                        const std::vector<sys::MountInfo>& mounts);

}  // namespace agentbox::cgroups
