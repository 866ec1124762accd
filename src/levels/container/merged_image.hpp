#pragma once

#include <string>
#include <vector>

#include "base/sys/fd.hpp"

namespace agentbox::levels {

/// Mounts all the layers as one read-only folder at layout::merged_image, and returns it open. Cells share
/// that mount, so starting one costs the same whatever the image has.
sys::Fd mount_merged_image(const std::vector<std::string>& layers);

}  // namespace agentbox::levels
