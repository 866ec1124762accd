#pragma once

#include <vector>

#include "base/protocol/plan.hpp"
#include "levels/container/identity.hpp"

namespace agentbox::levels {

/// A copy of each bind and device of the plan, in order, sealed and not yet attached. The spawner makes
/// them, since it can still see under a private home folder.
std::vector<sys::Fd> open_root_sources(const std::vector<protocol::RootEntry>& entries, Identity& identity);

/// In new mount and pid namespaces: builds the read-only root, and pivots into it.
void enter_new_root(const std::vector<protocol::RootEntry>& entries, std::vector<sys::Fd> sources,
                    std::optional<unsigned> owner);

}  // namespace agentbox::levels
