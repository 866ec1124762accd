#pragma once

#include <string>
#include <string_view>
#include <vector>

// Each of these decodes the parts of a text that may be in its encoding, and puts line ends between them.
// A part that would give fewer than `shortest` bytes is passed over.
namespace agentbox::egress {

/// For each byte that is decoded, where its spelling starts in the text. One more ends the list.
using Origins = std::vector<std::size_t>;

/// URL escapes, with "+" as itself and as a form's space; and the backslashes of JSON and of Python's repr.
std::string decode_escapes(std::string_view text, std::size_t shortest, Origins* origins);

/// In either alphabet, across line ends, and from each of the four letters at which it may have begun.
std::string decode_base64(std::string_view text, std::size_t shortest, Origins* origins);

}  // namespace agentbox::egress
