#include "levels/container/host_mounts.hpp"

#include <unistd.h>

#include <agentbox/error.hpp>

#include <algorithm>
#include <iterator>
#include <set>
#include <tuple>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/poll_set.hpp"
#include "levels/container/identity.hpp"

namespace agentbox::levels {
namespace {

/// Each is a point, a device, and the folder of that device.
using MountSet = std::set<std::tuple<std::string, std::string, std::string>>;

MountSet outside_staging_mount(const std::vector<sys::MountInfo>& mounts) {
    MountSet set;
    for (const auto& mount : mounts) {
        if (!sys::is_within(mount.point, staging_mount_point))
            set.emplace(mount.point, mount.device, mount.root);
    }
    return set;
}

std::vector<std::string> points_of(const MountSet& mounts) {
    std::vector<std::string> points;
    for (const auto& mount : mounts) points.push_back(std::get<0>(mount));
    return points;
}

}  // namespace

HostMounts::HostMounts() : table_{sys::open_path("/proc/self/mountinfo", O_RDONLY)} {}

void HostMounts::require_same_at(const std::string& path, sys::Submounts submounts) {
    // The kernel tells of each change once.
    if (sys::wait_for(table_.get(), POLLPRI, sys::Clock::duration::zero())) is_compared_ = false;
    if (!is_compared_) compare();
    for (const auto& point : differing_points_) {
        if (sys::is_within(path, point) || (submounts == sys::Submounts::with && sys::is_within(point, path)))
            throw PolicyError{
                sys::format("{} was mounted or unmounted after this Sandbox was made, and this host does not "
                            "pass that on. Make a new Sandbox, or run `mount --make-rshared /` first",
                            point)};
    }
}

bool HostMounts::may_have_later_mount_in(const std::string& folder) const {
    return std::ranges::any_of(
        points_, [&](const auto& point) { return point != folder && sys::is_within(point, folder); });
}

void HostMounts::compare() {
    sys::check(::lseek(table_.get(), 0, SEEK_SET), "read the host's mounts");
    const auto hosts = outside_staging_mount(sys::parse_mounts(sys::read_all(table_.get())));
    MountSet differing;
    std::ranges::set_symmetric_difference(hosts, outside_staging_mount(sys::current_mounts()),
                                          std::inserter(differing, differing.end()));
    points_ = points_of(hosts);
    differing_points_ = points_of(differing);
    is_compared_ = true;
}

}  // namespace agentbox::levels
