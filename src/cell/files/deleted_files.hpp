#pragma once

#include <functional>
#include <set>
#include <string>

#include "cell/files/listing.hpp"

// An overlay's upper layer records a deleted folder as one name, and marks many new folders as replacing an
// old one. These turn such records into the names of the files that have really gone.
namespace agentbox::cell {

/// Whether the upper layer hid what the lower has at a path, by an entry there or above, when it was last
/// listed.
using WasCovered = std::function<bool(const std::string& path)>;

/// The files of the lower layer that were in view until the listed items removed them, or put a folder in
/// their place.
std::set<std::string> deleted_from_lower(const Listing& listing, const WasCovered& was_covered);

/// Makes the items that are `gone` or a `fresh_folder` exactly those in `deleted`, up to a listing's bounds.
void mark_deleted(Listing& listing, std::set<std::string> deleted);

}  // namespace agentbox::cell
