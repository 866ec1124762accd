#include "levels/cgroups/cgroups.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::cgroups {
namespace {

using protocol::LimitMechanism;

constexpr std::string_view remedies =
    "\n  systemd:    sudo loginctl enable-linger $USER, so that this user's systemd runs; and for "
    "limits.cpus and limits.disk_io, Delegate=cpu io memory pids in user@.service"
    "\n  Docker:     docker run --security-opt writable-cgroups=true, and set limits.move_to_leaf"
    "\n  Elsewhere:  name an empty, delegated cgroup v2 group in limits.cgroup or $AGENTBOX_CGROUP";

constexpr std::size_t most_unused = 64;

void apply(const ControlFileValue& setting, int group) {
    const bool held =
        sys::try_write_setting(group, setting.file, setting.value) || errno == setting.harmless_error;
    sys::check(held ? 0 : -1, "set the cgroup's {} to \"{}\"", setting.file, setting.value);
}

/// False while a process is in it.
bool try_remove(const OwnedGroup& parent, const std::string& name) {
    return ::unlinkat(parent.fd(), name.c_str(), AT_REMOVEDIR) == 0 || errno != EBUSY;
}

std::vector<std::string> disks_to_throttle(const protocol::LimitPlan& limits) {
    std::vector<std::string> disks;
    if (!limits.disk_io) return disks;
    for (const auto& name : sys::list_folder("/sys/block")) {
        const auto read = [&](const char* file) {
            return sys::try_read_file(sys::format("/sys/block/{}/{}", name, file)).value_or("");
        };
        const auto number = read("dev");
        const bool in_use =
            sys::leading_number(read("size")).value_or(0) > 0 && sys::trim(read("hidden")) != "1";
        if (in_use && !number.empty()) disks.emplace_back(sys::trim(number));
    }
    return disks;
}

protocol::LimitPlan as_limits(const protocol::QuotaPlan& quota) {
    return {.cpus = quota.cpus, .memory = quota.memory, .tasks = quota.tasks};
}

template <class Value>
void append(std::vector<Value>& to, const std::vector<Value>& more) {
    to.insert(to.end(), more.begin(), more.end());
}

}  // namespace

Cgroups::Cgroups(const protocol::LimitPlan& limits, std::optional<unsigned> cloner) : cloner_{cloner} {
    std::string why_none;
    try {
        if (const auto delegation = obtain_v2_group(limits)) {
            use_v2(*delegation, limits);
        } else {
            use_v1(limits);
        }
    } catch (const std::runtime_error& error) {
        if (!limits.cgroup.empty()) {
            throw HostError{
                sys::format("cannot work under the cgroup {}: {}.\n  It must be an empty cgroup v2 group, "
                            "delegated to this user with the memory and pids controllers.",
                            limits.cgroup, error.what())};
        }
        if (limits.move_to_leaf) {
            throw HostError{sys::format(
                "limits.move_to_leaf cannot be done: {}.\n  The program must be alone in a cgroup v2 group "
                "that it may write to.",
                error.what())};
        }
        if (limits.quota) {
            throw HostError{
                sys::format("a tenant's quota needs a cgroup: {}.\n  Name a delegated cgroup v2 group in "
                            "limits.cgroup or $AGENTBOX_CGROUP, or set limits.move_to_leaf.",
                            error.what())};
        }
        why_none = error.what();
        template_group_.close();
        hierarchies_.clear();
    }
    report_gaps(limits, why_none);
}

void Cgroups::use_v2(const Delegation& delegation, const protocol::LimitPlan& limits) {
    std::string parent = delegation.folder;
    const auto disks = disks_to_throttle(limits);
    std::vector<std::string> controllers;
    std::vector<ControlFileValue> settings;
    for (const std::string controller : {"memory", "pids", "cpu", "io"}) {
        const bool essential = controller == "memory" || controller == "pids";
        if (!essential && !(controller == "cpu" ? limits.cpus.has_value() : limits.disk_io.has_value()))
            continue;
        const auto* offered =
            delegation.may_enable_controllers ? "/cgroup.controllers" : "/cgroup.subtree_control";
        if (!file_lists(parent + offered, controller)) {
            if (essential) throw HostError{sys::format("{} has no {} controller", parent, controller)};
            continue;
        }
        if (!file_lists(parent + "/cgroup.subtree_control", controller)) {
            sys::write_setting(AT_FDCWD, parent + "/cgroup.subtree_control", "+" + controller);
        }
        controllers.push_back(controller);
        append(settings, v2_settings(controller, limits, disks));
    }
    if (limits.quota) {
        const auto& tenant = tenant_group(parent, *limits.quota);
        for (const auto& controller : controllers) {
            for (const auto& setting : v2_settings(controller, as_limits(*limits.quota), {}))
                apply(setting, tenant.fd());
            sys::write_setting(tenant.fd(), "cgroup.subtree_control", "+" + controller);
        }
        parent = tenant.path();
    }
    const int group =
        hierarchies_.emplace_back(Hierarchy{OwnedGroup{parent}, controllers, settings}).group.fd();
    for (const auto& controller : controllers)
        sys::write_setting(group, "cgroup.subtree_control", "+" + controller);
    sys::check(::mkdirat(group, "templates", 0755), "make a cgroup for templates");
    template_group_ = sys::open_at(group, "templates", O_RDONLY | O_DIRECTORY);
    allow_cloning_into(group);
    copy_service_limits(delegation, group);
    mechanism_ = LimitMechanism::cgroup_v2;
}

/// Gives the cells, together, the limits of the host's service. They are still not counted with the service,
/// so the result says so.
void Cgroups::copy_service_limits(const Delegation& delegation, int group) {
    std::vector<std::string> files;
    for (const auto& [file, value] : delegation.limits_left_behind) {
        apply({file, value, ENOENT}, group);
        files.push_back(file);
    }
    if (files.empty()) return;
    unenforced_.emplace_back("service_limits");
    warnings_.push_back(
        sys::format("cells run in a systemd scope of their own, and are not counted in this service's {}.\n"
                    "  To keep them inside, give the service Delegate=yes and set limits.move_to_leaf.",
                    sys::joined(files, " and ")));
}

void Cgroups::use_v1(const protocol::LimitPlan& limits) {
    const auto disks = disks_to_throttle(limits);
    for (const std::string controller : {"memory", "pids", "cpuacct", "cpu", "blkio"}) {
        const bool essential = controller != "cpu" && controller != "blkio";
        if (!essential && !(controller == "cpu" ? limits.cpus.has_value() : limits.disk_io.has_value()))
            continue;
        auto parent = own_group(controller);
        if (!parent && essential) throw HostError{"no cgroup is delegated to this process"};
        if (!parent) continue;
        if (limits.quota) {
            const auto& tenant = tenant_group(*parent, *limits.quota);
            for (const auto& setting : v1_settings(controller, as_limits(*limits.quota), {}))
                apply(setting, tenant.fd());
            parent = tenant.path();
        }

        // Controllers can share a hierarchy, as cpu and cpuacct often do.
        auto shared = std::ranges::find(
            hierarchies_, *parent, [](const Hierarchy& other) { return sys::parent_of(other.group.path()); });
        auto& hierarchy = shared != hierarchies_.end()
                              ? *shared
                              : hierarchies_.emplace_back(Hierarchy{OwnedGroup{*parent}, {}, {}});
        const bool has_quotas =
            controller != "cpu" || sys::try_status("cpu.cfs_quota_us", hierarchy.group.fd());
        if (!has_quotas) continue;
        hierarchy.controllers.push_back(controller);
        for (const auto& setting : v1_settings(controller, limits, disks)) {
            if (setting.is_inherited) {
                apply(setting, hierarchy.group.fd());
            } else {
                hierarchy.settings.push_back(setting);
            }
        }
    }
    mechanism_ = LimitMechanism::cgroup_v1;
}

const OwnedGroup& Cgroups::tenant_group(const std::string& parent, const protocol::QuotaPlan& quota) {
    return tenant_groups_.try_emplace(parent, parent, group_name(quota)).first->second;
}

void Cgroups::report_gaps(const protocol::LimitPlan& limits, const std::string& why_none) {
    if (limits.disk_io && find("io") == nullptr && find("blkio") == nullptr) {
        throw HostError{sys::format("limits.disk_io needs a cgroup with the io controller.{}", remedies)};
    }
    const bool lacks_cpus = limits.cpus && find("cpu") == nullptr;
    if (lacks_cpus) unenforced_.emplace_back("cpus");
    if (!hierarchies_.empty() && !lacks_cpus) return;

    const auto gap = hierarchies_.empty() ? sys::format("no cgroup can be used ({})", why_none)
                                          : std::string{"the cgroup has no cpu controller"};
    if (limits.require_cgroups)
        throw HostError{sys::format("the policy requires cgroups, but {}.{}", gap, remedies)};
    const auto* watchdog =
        hierarchies_.empty() ? "; a watchdog holds memory and CPU time, and a burst can outrun it" : "";
    const auto* rate = lacks_cpus ? "; limits.cpus is not held" : "";
    warnings_.push_back(sys::format("{}{}{}.{}", gap, watchdog, rate, remedies));
}

/// The kernel checks the cloner's right to the new group, and to the ancestor that it shares with its own.
void Cgroups::allow_cloning_into(int group) const {
    if (cloner_) sys::check(::fchownat(group, "cgroup.procs", *cloner_, *cloner_, 0), "hand over a cgroup");
}

const Cgroups::Hierarchy* Cgroups::find(std::string_view controller) const {
    for (const auto& hierarchy : hierarchies_) {
        if (std::ranges::find(hierarchy.controllers, controller) != hierarchy.controllers.end())
            return &hierarchy;
    }
    return nullptr;
}

CellGroups Cgroups::create(protocol::CellId cell) {
    ReusableGroups& reusable = in_use_[cell] =
        unused_.empty() ? ReusableGroups{std::to_string(cell)} : unused_.back();
    if (!unused_.empty()) unused_.pop_back();
    const bool reuses = std::exchange(reusable.are_made, false);
    CellGroups groups;
    groups.meter.mechanism = mechanism_;
    for (const auto& hierarchy : hierarchies_) {
        const bool has_memory = &hierarchy == find("memory");
        const auto name = has_memory ? std::to_string(cell) : reusable.name;
        if (has_memory || !reuses) {
            sys::check(::mkdirat(hierarchy.group.fd(), name.c_str(), 0755), "make a cgroup in {}",
                       hierarchy.group.path());
        }
        sys::Fd folder = sys::open_at(hierarchy.group.fd(), name, O_RDONLY | O_DIRECTORY);
        for (const auto& setting : hierarchy.settings) apply(setting, folder.get());
        if (has_memory) groups.meter.memory_folder = sys::join(hierarchy.group.path(), name);
        if (has_memory && !tenant_groups_.empty())
            groups.meter.tenant_folder = sys::parent_of(hierarchy.group.path());
        if (&hierarchy == find("pids")) groups.meter.pids_folder = sys::join(hierarchy.group.path(), name);
        if (mechanism_ == LimitMechanism::cgroup_v2) {
            allow_cloning_into(folder.get());
            groups.meter.cpu_folder = groups.meter.memory_folder;
            groups.v2_folder = std::move(folder);
        } else {
            if (&hierarchy == find("cpuacct"))
                groups.meter.cpu_folder = sys::join(hierarchy.group.path(), name);
            groups.v1_tasks.push_back(sys::open_at(folder.get(), "tasks", O_WRONLY));
        }
    }
    reusable.are_made = true;
    return groups;
}

bool Cgroups::remove(protocol::CellId cell) {
    const auto reusable = in_use_.find(cell);
    if (reusable == in_use_.end()) return true;
    // Init joins the memory group first, so once that is empty the others are.
    if (const auto* memory = find("memory");
        memory != nullptr && !try_remove(memory->group, std::to_string(cell)))
        return false;
    if (reusable->second.are_made && unused_.size() < most_unused) {
        unused_.push_back(reusable->second);
    } else if (!remove(reusable->second)) {
        return false;
    }
    in_use_.erase(reusable);
    if (in_use_.empty()) std::erase_if(unused_, [this](const ReusableGroups& each) { return remove(each); });
    return true;
}

bool Cgroups::remove(const ReusableGroups& reusable) const {
    return std::ranges::count_if(hierarchies_, [&](const Hierarchy& each) {
               return &each != find("memory") && !try_remove(each.group, reusable.name);
           }) == 0;
}

}  // namespace agentbox::cgroups
