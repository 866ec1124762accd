#pragma once

#include <agentbox/grants.hpp>

#include "model/policy/toml.hpp"

namespace agentbox::policy {

/// An error names the file and line of a value that has them. A relative path starts at that file's folder.
Policy read_policy(const toml::table& document);
Manifest read_manifest(const toml::table& document);

}  // namespace agentbox::policy
