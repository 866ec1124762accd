#include "base/sys/check.hpp"

#include "base/sys/text.hpp"

namespace agentbox::sys {

void throw_failure(int error, std::string_view action) {
    throw std::system_error{error, std::generic_category(), "cannot " + escape_controls(action)};
}

}  // namespace agentbox::sys
