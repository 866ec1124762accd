#pragma once

#include <string>
#include <string_view>

namespace agentbox::egress {

/// Rewrites a reply's head in the strict form that Beast demands. It mends only what clients accept and is
/// unambiguous: bare line feeds, folded lines, space before a colon, a repeated framing field, and a missing
/// reason phrase.
std::string strict_reply_head(std::string_view head);

}  // namespace agentbox::egress
