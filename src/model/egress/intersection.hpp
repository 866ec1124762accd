#pragma once

#include <vector>

#include <agentbox/network.hpp>

namespace agentbox::egress {

/// Rules that let a request pass only if both lists do. What no one list could say is left out.
std::vector<NetworkRule> intersect(const std::vector<NetworkRule>& one,
                                   const std::vector<NetworkRule>& other);

}  // namespace agentbox::egress
