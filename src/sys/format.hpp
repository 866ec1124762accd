#pragma once

#include <string>
#include <utility>

#include <fmt/format.h>

namespace agentbox::sys {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

/// fmt's function of this name. It is header-only here, and each file that called it would take seconds
/// longer to compile.
template <class... Args>
std::string format(fmt::format_string<Args...> pattern, Args&&... args) {
    return format_erased(pattern, fmt::make_format_args(args...));
}

}  // namespace agentbox::sys
