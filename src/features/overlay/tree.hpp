#pragma once

#include <map>
#include <string>

#include "base/protocol/cell_messages.hpp"
#include "features/overlay/contents.hpp"

namespace agentbox::overlay {

/// The contents of one folder, as a cell sent them. The names have been checked, and a folder sorts before
/// its contents.
struct Tree {
    struct Entry {
        protocol::Node node;
        Contents bytes;
    };
    std::map<std::string, Entry> entries;
    std::map<std::string, std::string> omitted;
};

}  // namespace agentbox::overlay
