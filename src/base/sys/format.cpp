// fmt is compiled in, because the template shares a process with Python packages that may bring their own.
#define FMT_HEADER_ONLY
#include "base/sys/format.hpp"

#include <fmt/format.h>

namespace agentbox::sys {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments) {
    return fmt::vformat(pattern, arguments);
}

}  // namespace agentbox::sys
