#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/protocol/hide_patterns.hpp"

namespace agentbox::levels {

/// Returns the hidden paths in an open folder, without their contents. It follows no link.
std::vector<std::string> find_hidden(int folder, const protocol::HidePatterns& hiding);

/// Makes `place` an overlay layer of whiteouts, which removes the hidden paths when it is above `folder`.
void make_mask(const std::string& place, int folder, const std::vector<std::string>& hidden,
               std::optional<unsigned> owner);

}  // namespace agentbox::levels
