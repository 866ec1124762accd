#pragma once

#include <string>
#include <string_view>

#include "base/sys/format.hpp"

namespace agentbox::protocol {

/// For the peers that are written in Python: a session's interpreter, and agentbox serve.
inline std::string named_frame(std::string_view kind, std::string_view content = {}) {
    return sys::format("{} {}\n{}", kind, content.size(), content);
}

}  // namespace agentbox::protocol
