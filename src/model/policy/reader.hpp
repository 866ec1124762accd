#pragma once

#include <agentbox/grants.hpp>

#include "model/policy/toml.hpp"

namespace agentbox::policy {

/// TOML has no null, so a document that came from JSON has a time of day in its place. No key takes a time of
/// day.
using JsonNull = toml::time;

/// An error names the file and line of a value that has them. A relative path starts at that file's folder.
Policy read_policy(const toml::table& document);
Manifest read_manifest(const toml::table& document);

}  // namespace agentbox::policy
