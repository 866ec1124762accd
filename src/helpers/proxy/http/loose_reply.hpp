#pragma once

#include <string>
#include <string_view>

namespace agentbox::egress {

/// A reply's head in the strict form that Beast demands. It mends what clients accept and has only one
/// meaning: bare line feeds, folded lines, space before a colon, a repeated framing field, and no reason
/// phrase.
std::string strict_reply_head(std::string_view head);

}  // namespace agentbox::egress
