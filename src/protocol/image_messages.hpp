#pragma once

#include <string>
#include <variant>

#include "protocol/cell_messages.hpp"

// What agentbox-unpack prints, in frames as on a socket:
//
//   (PutFile FileData* | HardLink | ImageVariable)* ImageDigest
//
// A folder comes before what is in it, and a link's data is its target.
namespace agentbox::protocol {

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
