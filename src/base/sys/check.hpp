#pragma once

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/sys/format.hpp"

namespace agentbox::sys {

/// Throws std::system_error. The action may name a cell's file, so its control characters are escaped.
[[noreturn]] void throw_failure(int error, std::string_view action);

/// Passes on a system call's result, or throws "cannot <action>: <reason>".
template <class Value, class... Args>
Value check(Value result, fmt::format_string<Args...> action, Args&&... args) {
    if (result >= 0) return result;
    const int error = errno;
    throw_failure(error, sys::format(action, std::forward<Args>(args)...));
}

/// Repeats a system call that a signal interrupted.
template <class SystemCall>
auto retry(SystemCall call) {
    while (true) {
        const auto result = call();
        if (result >= 0 || errno != EINTR) return result;
    }
}

inline std::string error_text(int error) {
    return std::generic_category().message(error);
}

}  // namespace agentbox::sys
