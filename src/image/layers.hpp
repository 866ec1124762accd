#pragma once

#include <cstdint>
#include <string>

#include "image/manifest.hpp"

namespace agentbox::image {

/// Lays each layer over the last in the folder `root`, and checks its digests. The caller's mount limits what
/// is kept, and `most_read` what is decompressed.
void apply_layers(const std::string& source, const Manifest& manifest, const std::string& root,
                  std::uint64_t most_read);

}  // namespace agentbox::image
