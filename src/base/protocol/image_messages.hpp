#pragma once

#include <string>
#include <variant>

#include "base/protocol/cell_messages.hpp"

// What agentbox-unpack prints, in frames as on a socket:
//
//   a tree:             (PutFile FileData* | HardLink | ImageVariable)* ImageDigest
//   an image's layers:  (FileData* ImageDigest)*
//
// A folder comes before what is in it, and a link's data is its target. A layer is an uncompressed tar file.
namespace agentbox::protocol {

/// Later layers may replace much of what earlier ones have, so they can be this many times the tree's size.
inline constexpr std::uint64_t layers_to_tree_ratio = 4;

/// In the folder of a verified image, the configuration has this name, and the layers are 0, 1 and so on.
inline constexpr const char* image_configuration_name = "configuration";

struct HardLink {
    std::string path;
    std::string to;
    AGENTBOX_FIELDS(path, to)
};

struct ImageVariable {
    std::string assignment;
    AGENTBOX_FIELDS(assignment)
};

struct ImageDigest {
    std::string hex;
    AGENTBOX_FIELDS(hex)
};

using ImagePart = std::variant<PutFile, FileData, HardLink, ImageVariable, ImageDigest>;

}  // namespace agentbox::protocol
