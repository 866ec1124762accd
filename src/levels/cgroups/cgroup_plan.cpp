#include "levels/cgroups/cgroup_plan.hpp"

#include <algorithm>
#include <cerrno>
#include <cmath>

#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::cgroups {
namespace {

constexpr long period_microseconds = 100'000;  // The default of both versions.

long quota(double cpus) {
    return std::lround(cpus * period_microseconds);
}

bool lists(std::string_view names, std::string_view name) {
    const auto pieces = sys::split(names, ",");
    return std::ranges::find(pieces, name) != pieces.end();
}

}  // namespace

std::vector<ControlFileValue> v2_settings(std::string_view controller, const protocol::LimitPlan& limits,
                                          const std::vector<std::string>& disks) {
    std::vector<ControlFileValue> settings;
    if (controller == "memory" && limits.memory) {
        settings = {{"memory.max", std::to_string(*limits.memory)}, {"memory.swap.max", "0", ENOENT}};
    } else if (controller == "pids" && limits.tasks) {
        settings = {{"pids.max", std::to_string(*limits.tasks)}};
    } else if (controller == "cpu" && limits.cpus) {
        settings = {{"cpu.max", sys::format("{} {}", quota(*limits.cpus), period_microseconds)}};
    } else if (controller == "io" && limits.disk_io) {
        for (const auto& disk : disks)
            settings.push_back({"io.max", sys::format("{} rbps={}", disk, *limits.disk_io)});
    }
    return settings;
}

std::vector<ControlFileValue> v1_settings(std::string_view controller, const protocol::LimitPlan& limits,
                                          const std::vector<std::string>& disks) {
    std::vector<ControlFileValue> settings;
    if (controller == "memory" && limits.memory) {
        const auto bytes = std::to_string(*limits.memory);
        settings = {{"memory.limit_in_bytes", bytes},
                    {"memory.memsw.limit_in_bytes", bytes, ENOENT},
                    {"memory.swappiness", "0", 0, true},
                    {"memory.kmem.tcp.limit_in_bytes", bytes, ENOENT},  // v1 counts socket buffers apart.
                    {"memory.oom_control", "0", 0, true}};  // The parent may have turned kills off.
    } else if (controller == "pids" && limits.tasks) {
        settings = {{"pids.max", std::to_string(*limits.tasks)}};
    } else if (controller == "cpu" && limits.cpus) {
        // EINVAL means that an ancestor's quota is lower, and then that one applies.
        settings = {{"cpu.cfs_quota_us", std::to_string(quota(*limits.cpus)), EINVAL}};
    } else if (controller == "blkio" && limits.disk_io) {
        for (const auto& disk : disks) {
            settings.push_back(
                {"blkio.throttle.read_bps_device", sys::format("{} {}", disk, *limits.disk_io)});
        }
    }
    return settings;
}

std::string group_name(const protocol::QuotaPlan& quota) {
    const bool is_plain =
        sys::lowercase(quota.tenant).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") ==
        std::string::npos;
    return sys::format("{}-{}-{}-{}", is_plain ? quota.tenant : "=" + sys::to_hex(quota.tenant),
                       std::lround(quota.cpus.value_or(0) * period_microseconds), quota.memory.value_or(0),
                       quota.tasks.value_or(0));
}

std::optional<std::string> group_folder(std::string_view controller, std::string_view membership,
                                        const std::vector<sys::MountInfo>& mounts) {
    for (auto line : sys::split(membership, "\n")) {  // "number:controllers:path"
        line.remove_prefix(line.find(':') + 1);
        const auto controllers = line.substr(0, line.find(':'));
        const auto path = line.substr(line.find(':') + 1);
        if (controller.empty() ? !controllers.empty() : !lists(controllers, controller)) continue;
        if (sys::is_within(path, "/..")) continue;  // Outside our cgroup namespace.
        for (const auto& mount : mounts) {
            const bool fits = controller.empty() ? mount.type == "cgroup2"
                                                 : mount.type == "cgroup" && lists(mount.options, controller);
            if (!fits || !sys::is_within(path, mount.root)) continue;
            const auto below = path.substr(mount.root == "/" ? 0 : mount.root.size());
            return mount.point + std::string{below == "/" ? "" : below};
        }
    }
    return std::nullopt;
}

}  // namespace agentbox::cgroups
