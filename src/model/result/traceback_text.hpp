#pragma once

#include <string>
#include <string_view>

namespace agentbox::results {

/// Shortens Python's tracebacks in `text`. Of each run of frames in libraries, only the last is kept.
std::string without_library_frames(std::string_view text);

}  // namespace agentbox::results
