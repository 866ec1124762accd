#pragma once

#include <map>
#include <string>

#include "base/protocol/cell_messages.hpp"

namespace agentbox::overlay {

/// All that a cell sent of one folder. Its names have been checked, and parents sort before what is in them.
struct Tree {
    struct Entry {
        protocol::Node node;
        std::string bytes;
    };
    std::map<std::string, Entry> entries;
    std::map<std::string, std::string> omitted;
};

}  // namespace agentbox::overlay
