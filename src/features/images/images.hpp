#pragma once

#include <agentbox/policy.hpp>

#include "features/images/store.hpp"
#include "levels/root/runtimes.hpp"

namespace agentbox::images {

/// Returns the runtimes of the policy's image, adding it to the store if needed. With no image, returns
/// the host's.
levels::Runtimes runtimes_for(const Policy& policy);

levels::Runtimes runtimes_of(const StoredImage& image);

}  // namespace agentbox::images
