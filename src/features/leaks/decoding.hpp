#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace agentbox::egress {

// Each function decodes the parts of a text that may be in its encoding, and joins them with line ends. A
// part that would give fewer than `shortest` bytes is skipped.

/// For each decoded byte, the offset in the text where its encoding starts. A last entry marks the end.
using Origins = std::vector<std::size_t>;

/// Decodes URL escapes, with "+" both as itself and as a form's space, and the backslash escapes of JSON and
/// of Python's repr.
std::string decode_escapes(std::string_view text, std::size_t shortest, Origins* origins);

/// Decodes both base64 alphabets, across line ends, at each of the four possible alignments.
std::string decode_base64(std::string_view text, std::size_t shortest, Origins* origins);

}  // namespace agentbox::egress
