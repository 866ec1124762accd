#pragma once

#include <string>
#include <vector>

#include "image/archive.hpp"

namespace agentbox::image {

/// Digests are SHA-256, in hex.
struct Layer {
    std::string member;
    std::string stored_digest;  ///< Empty in Docker's older format.
    std::string plain_digest;
};

struct Manifest {
    std::string digest;  ///< Of its configuration, which names each layer's.
    std::vector<Layer> layers;
    std::vector<std::string> environment;
};

/// Whether a folder or file is an OCI layout or what `docker save` writes, and so no root.
bool has_manifest(const std::string& source);

/// Of the one image in it for this processor. All that leads to its layers is verified.
Manifest read_manifest(const std::string& source);

Stream open_member(const std::string& source, const std::string& name);

}  // namespace agentbox::image
