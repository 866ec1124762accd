#pragma once

#include <filesystem>
#include <string>

#include "features/images/store.hpp"

// Brings an image into the store from a path. Each function throws PolicyError or HostError.
namespace agentbox::images {

/// What to do about a file of a root folder that this user cannot read.
enum class Unreadable : bool { refuse, leave_out };

StoredImage add_from_path(const StoreLock& lock, const Policy& policy, const std::filesystem::path& source,
                          Unreadable unreadable);

/// Returns the digest of the source, if it is a verified copy of an image that version 1 of the cache has.
std::optional<std::string> verify_for_flat_image(const Policy& policy, const std::filesystem::path& source);

}  // namespace agentbox::images
