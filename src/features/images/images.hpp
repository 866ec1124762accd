#pragma once

#include <agentbox/policy.hpp>

#include "levels/root/image_root.hpp"

namespace agentbox::images {

/// The policy's image from the cache, where it is first unpacked if need be. Or with none, the host's.
levels::Runtimes runtimes_for(const Policy& policy);

}  // namespace agentbox::images
