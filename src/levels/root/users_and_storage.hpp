#pragma once

#include <optional>

#include <agentbox/policy.hpp>

#include "base/protocol/plan.hpp"
#include "levels/root/runtimes.hpp"

namespace agentbox::levels {

/// This user's ranges, if /etc/subuid and /etc/subgid each have one that is long enough for a cell.
std::optional<protocol::SubordinateIds> find_subordinate_ids();

/// Adds the cell's users and its image.
void plan_users_and_image(protocol::Plan& plan, const Policy& policy, const Runtimes& runtimes);

/// Adds where its files go. For storage on disk, this makes what the spawner will need in the cache.
void plan_storage(protocol::Plan& plan, const Policy& policy);

/// Variables that make package managers work in an image's own root, whatever its trust store. `variables`
/// has the image's.
void add_variables_for_image(Environment& variables, const Policy& policy);

/// The files that those variables name.
void add_settings_for_image(RootPlan& root, const Policy& policy);

}  // namespace agentbox::levels
