#include "sys/format.hpp"

namespace agentbox::sys {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments) {
    return fmt::vformat(pattern, arguments);
}

}  // namespace agentbox::sys
