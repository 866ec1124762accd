#include "levels/root/compile.hpp"
#include "levels/traits.hpp"

namespace agentbox::levels {

constexpr Traits container_traits{
    .level = Isolation::container,
    .runs_tasks = true,
    .has_debuggers = true,
    .has_disk = true,
    .complete_plan =
        [](protocol::Plan& plan, const Policy& policy, RootPlan root,
           const std::filesystem::path& /*helpers*/) { plan_mounts(plan, policy, std::move(root)); },
};

}  // namespace agentbox::levels
