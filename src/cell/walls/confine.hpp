#pragma once

#include <memory>
#include <vector>

#include "base/protocol/plan.hpp"
#include "base/sys/fd.hpp"
#include "cell/init/egress_setup.hpp"
#include "cell/walls/landlock.hpp"
#include "cell/walls/late_mounter.hpp"
#include "cell/walls/mounts.hpp"
#include "cell/walls/resources.hpp"

namespace agentbox::cell {

/// What init opens before it is confined, and keeps.
struct InitHandles {
    sys::Fd oom_score;
    sys::Fd proc;
    sys::Fd load_average{};
    sys::Fd name_server{};
    Mounts mounts{};
    std::unique_ptr<EgressSetup> egress{};  ///< Null for most policies.
    sys::Fd socket_diagnostics{};
    sys::Fd writable_proc{};  ///< For session::OomScores. It is empty where that has nothing to do.
    std::unique_ptr<LateMounter> late_mounter{};  ///< Set while the cell awaits late folders.
};

void load_filter(const std::string& filter);
void join_cgroups(const std::vector<sys::Fd>& tasks);

void raise_stack_limit(const protocol::LimitPlan& limits);
void apply_rlimits(const protocol::CellPlan& plan);

/// Loads the filter that every cell inherits from its template.
void confine_template(const protocol::CellPlan& plan);

/// Turns the first process of new namespaces into a cell's init. It throws if any part fails.
InitHandles confine(const protocol::CellPlan& plan, const CellResources& resources);

/// The same with no namespaces. Init stays outside the walls that `confine_worker` raises, and guards them.
InitHandles confine_without_namespaces(const protocol::CellPlan& plan, const CellResources& resources);

/// Raises the last walls, and returns the seccomp listener if the plan has one. Init must stay outside that
/// filter, or it would wait for its own answers, and could not tag the steps of a session.
sys::Fd confine_worker(const protocol::CellPlan& plan, const View& view);

View view_of(const protocol::CellPlan& plan, const CellResources& resources, const Mounts& mounts);

}  // namespace agentbox::cell
