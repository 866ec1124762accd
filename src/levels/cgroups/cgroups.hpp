#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/protocol/spawner_messages.hpp"
#include "levels/cgroups/cgroup_plan.hpp"
#include "levels/cgroups/delegation.hpp"
#include "levels/cgroups/owned_group.hpp"

namespace agentbox::cgroups {

struct CellGroups {
    sys::Fd v2_folder;              ///< Init is cloned into it.
    std::vector<sys::Fd> v1_tasks;  ///< Init writes itself into each.
    protocol::Meter meter;
};

/// The best means that this host has of holding the limits: cgroup v2, else v1, else none.
class Cgroups {
public:
    /// `cloner` is the host's user that will clone cells, if it is not this process's own.
    /// Throws HostError if the plan requires more than the host has.
    Cgroups(const protocol::LimitPlan& limits, std::optional<unsigned> cloner);

    [[nodiscard]] protocol::LimitMechanism mechanism() const { return mechanism_; }
    [[nodiscard]] const std::vector<std::string>& unenforced() const { return unenforced_; }
    [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

    /// The v2 group that templates must start in, or -1.
    [[nodiscard]] int template_group() const { return template_group_.get(); }

    [[nodiscard]] CellGroups create(protocol::CellId cell);

    /// False while a process is still in them.
    [[nodiscard]] bool remove(protocol::CellId cell);

private:
    struct Hierarchy {
        OwnedGroup group;
        std::vector<std::string> controllers;
        std::vector<ControlFileValue> settings;
    };

    /// Under v1, the groups of a cell other than its memory group. They keep nothing of it once it is gone,
    /// and cost more to make and remove than to set again, so a later cell takes them over.
    struct ReusableGroups {
        std::string name;
        bool are_made = false;
    };

    [[nodiscard]] bool remove(const ReusableGroups& reusable) const;
    void use_v2(const Delegation& delegation, const protocol::LimitPlan& limits);
    void use_v1(const protocol::LimitPlan& limits);
    [[nodiscard]] const OwnedGroup& tenant_group(const std::string& parent, const protocol::QuotaPlan& quota);
    void report_gaps(const protocol::LimitPlan& limits, const std::string& why_none);
    void copy_service_limits(const Delegation& delegation, int group);
    void allow_cloning_into(int group) const;
    [[nodiscard]] const Hierarchy* find(std::string_view controller) const;

    std::optional<unsigned> cloner_;
    protocol::LimitMechanism mechanism_ = protocol::LimitMechanism::rlimit;
    std::map<std::string, OwnedGroup> tenant_groups_;  ///< By parent. They outlive what is in them.
    std::vector<Hierarchy> hierarchies_;
    sys::Fd template_group_;
    std::map<protocol::CellId, ReusableGroups> in_use_;
    std::vector<ReusableGroups> unused_;
    std::vector<std::string> unenforced_;
    std::vector<std::string> warnings_;
};

}  // namespace agentbox::cgroups
