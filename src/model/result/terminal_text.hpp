#pragma once

#include <string>
#include <string_view>

namespace agentbox::results {

/// What a terminal would be left showing, as UTF-8: no colours, and only the last state of a progress bar.
/// Other control characters are written as \xNN, and blank lines at the end are dropped.
std::string terminal_text(std::string_view bytes);

}  // namespace agentbox::results
