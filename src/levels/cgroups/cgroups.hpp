#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/protocol/spawner_messages.hpp"
#include "levels/cgroups/cgroup_plan.hpp"
#include "levels/cgroups/delegation.hpp"

namespace agentbox::cgroups {

struct CellGroups {
    sys::Fd v2_folder;              ///< Init is cloned into it.
    std::vector<sys::Fd> v1_tasks;  ///< Init writes itself into each.
    protocol::CounterPaths meter;
};

/// Makes cells' cgroups with the best mechanism that this host has: cgroup v2, else v1, else none.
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

    /// Returns false while a process is still in the cell's groups.
    [[nodiscard]] bool remove(protocol::CellId cell);

private:
    struct Hierarchy {
        OwnedGroup group;
        std::vector<std::string> controllers;
        std::vector<ControlFileValue> settings;
    };

    /// Under v1, a cell's groups other than its memory group. They keep none of its state, and cost more to
    /// make and remove than to configure again, so a later cell reuses them.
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
