#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace agentbox::sys {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

/// As fmt::format. Only format.cpp compiles fmt's own code, which takes seconds.
template <class... Args>
std::string format(fmt::format_string<Args...> pattern, Args&&... args) {
    return format_erased(pattern, fmt::make_format_args(args...));
}

/// The texts, with `separator` between each two.
template <class Texts>
std::string joined(const Texts& texts, std::string_view separator) {
    std::string whole;
    std::string_view before;
    for (const auto& text : texts) whole.append(std::exchange(before, separator)).append(text);
    return whole;
}

}  // namespace agentbox::sys
