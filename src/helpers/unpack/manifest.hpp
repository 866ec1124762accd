#pragma once

#include <string>
#include <vector>

#include "helpers/unpack/archive.hpp"

namespace agentbox::unpack {

/// Digests are SHA-256, in hex.
struct Layer {
    std::string member;
    std::string stored_digest;  ///< Empty in Docker's older format.
    std::string plain_digest;
};

struct Manifest {
    std::string digest;  ///< Of its configuration, which names each layer's.
    std::string configuration{};
    std::vector<Layer> layers{};
    std::vector<std::string> environment{};
};

/// Of a folder in which the host has put an image's configuration and layers, having verified them.
Manifest read_verified_parts(const std::string& folder);

/// Of the one image for this host in an OCI layout, or in what `docker save` writes. All that leads to its
/// layers is verified.
Manifest read_manifest(const std::string& source);

Stream open_member(const std::string& source, const std::string& name);

}  // namespace agentbox::unpack
