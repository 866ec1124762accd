#pragma once

#include <agentbox/policy.hpp>

#include "policy/image_root.hpp"

namespace agentbox::engine {

/// The policy's image from the cache, where it is first unpacked if need be. Or with none, the host's.
policy::Runtimes runtimes_for(const Policy& policy);

}  // namespace agentbox::engine
