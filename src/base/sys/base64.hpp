#pragma once

#include <string>
#include <string_view>

namespace agentbox::sys {

std::string to_base64(std::string_view bytes);

/// Decodes up to the first character that is not base64. Padding is optional.
std::string from_base64(std::string_view text);

}  // namespace agentbox::sys
