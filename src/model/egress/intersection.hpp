#pragma once

#include <vector>

#include <agentbox/network.hpp>

namespace agentbox::egress {

/// Returns rules that allow a request only if both lists do. What a single list cannot express is left out.
std::vector<NetworkRule> intersect(const std::vector<NetworkRule>& one,
                                   const std::vector<NetworkRule>& other);

}  // namespace agentbox::egress
