#pragma once

#include <string>
#include <string_view>

// Reads HTML and SVG for their words, in one pass. Any bytes are accepted.
namespace agentbox::results {

/// The text that a browser would show. A table has a line for each row, with | between its cells.
std::string markup_text(std::string_view markup);

/// The value of an attribute in the text of one tag, or empty.
std::string_view attribute_of(std::string_view tag, std::string_view name);

}  // namespace agentbox::results
