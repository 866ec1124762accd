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
    std::string digest;  ///< The digest of the configuration, which lists each layer's digest.
    std::string configuration{};
    std::vector<Layer> layers{};
    std::vector<std::string> environment{};
};

/// Reads the manifest of a folder where the host has put an image's verified configuration and layers.
Manifest read_verified_parts(const std::string& folder);

/// Reads the manifest of the one image for this host, from an OCI layout or the output of `docker save`.
/// Every document that leads to its layers is verified.
Manifest read_manifest(const std::string& source);

Stream open_member(const std::string& source, const std::string& name);

}  // namespace agentbox::unpack
