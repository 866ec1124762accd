#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/protocol/hiding.hpp"

namespace agentbox::levels {

/// The paths in an open folder that are hidden, without what is inside them. It follows no link.
std::vector<std::string> find_hidden(int folder, const protocol::Hiding& hiding);

/// Makes the folder `place` a layer that takes those paths away when it lies on `folder` in an overlay.
void make_mask(const std::string& place, int folder, const std::vector<std::string>& hidden,
               std::optional<unsigned> owner);

}  // namespace agentbox::levels
