#pragma once

#include <cstddef>

#include <agentbox/job.hpp>

#include "base/protocol/cell_messages.hpp"

namespace agentbox::protocol {

/// How much one listing of a cell's files may hold.
struct ListingBounds {
    std::size_t files;
    std::size_t name_bytes;
};

/// An overlay's listing has its installed packages and build output, which must not crowd out the work.
inline ListingBounds listing_bounds(CollectMode mode) {
    if (mode == CollectMode::everything) return {10 * bounds::files, 4 * most_name_bytes};
    return {bounds::files, most_name_bytes};
}

}  // namespace agentbox::protocol
