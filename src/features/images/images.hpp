#pragma once

#include <agentbox/policy.hpp>

#include "levels/root/runtimes.hpp"

namespace agentbox::images {

/// Returns the runtimes of the policy's image, unpacking it into the cache if needed. With no image, returns
/// the host's.
levels::Runtimes runtimes_for(const Policy& policy);

}  // namespace agentbox::images
