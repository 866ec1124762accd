#pragma once

#include <string>

#include <nlohmann/json.hpp>

namespace agentbox::verification {

/// A probe as probes/ describes it.
struct Entry {
    std::string group;
    std::string name;
    std::string promise;
    bool has_input = false;         ///< The targets' folder is declared as an input.
    bool follows = false;           ///< Its first phase runs in an earlier call.
    bool has_neighbour = false;     ///< Its first phase runs in another cell, which is kept alive.
    bool needs_namespaces = false;  ///< The process level does not promise it.
    std::string limit;              ///< This key of [limits] is set to `value`.
    std::string value;
    std::string reports;  ///< It passes on a violation of this kind.

    NLOHMANN_DEFINE_TYPE_INTRUSIVE_WITH_DEFAULT(Entry, group, name, promise, has_input, follows,
                                                has_neighbour, needs_namespaces, limit, value, reports)
};

}  // namespace agentbox::verification
