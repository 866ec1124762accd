#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace agentbox::fuzz {

/// Parsers under test. An input's first byte chooses one.
struct Target {
    std::string_view name;
    void (*try_input)(std::string_view);  ///< It throws where a promise does not hold.
    std::vector<std::string> seeds;       ///< Well-formed inputs, to start from.
};

/// HTTP, WebSockets, host names, DNS and leaks. The second byte says how the rest is cut into pieces.
Target traffic();
Target policies();
Target messages();
Target logs();
/// The first byte says how the rest is cut into pieces.
Target file_trees();
Target dockerfiles();

inline std::vector<Target> targets() {
    return {traffic(), policies(), messages(), logs(), file_trees(), dockerfiles()};
}

inline void promise(bool holds, const char* what) {
    if (!holds) throw std::logic_error{what};
}

}  // namespace agentbox::fuzz
