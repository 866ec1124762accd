#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/trees/tree_messages.hpp"
#include "features/images/store.hpp"

namespace agentbox::images {

/// Writes a tree's stream to the output that it is given.
using TreeSource = std::function<void(const trees::Output&)>;

/// Stores a cell's changes to the image of this configuration as a layer. Returns its digest, or nothing if
/// there were none. The image must stay within filesystem.image_size.
std::optional<std::string> store_changes(const StoreLock& lock, const Policy& policy,
                                         const std::string& configuration, const TreeSource& changes);

/// Stores the image `base`, with a cell's changes on top, under a name. The digests have "sha256:".
std::string store_snapshot(const Policy& policy, const std::string& base, const std::string& name,
                           const TreeSource& changes);

}  // namespace agentbox::images
