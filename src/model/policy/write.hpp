#pragma once

#include <string>
#include <utility>
#include <vector>

#include <agentbox/policy.hpp>

namespace agentbox::policy {

/// As it would be written in `allow`.
std::string to_toml(const NetworkRule& rule);

/// As it would be written in `read`.
std::string to_spec(const ReadPath& path);

/// Each dotted key with its value in TOML, in the order that they are written.
std::vector<std::pair<std::string, std::string>> list_keys(const Policy& policy);

}  // namespace agentbox::policy
