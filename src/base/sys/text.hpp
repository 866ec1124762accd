#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace agentbox::sys {

/// The pieces between any of the separators, without empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);
std::string uppercase(std::string_view text);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// The number that `text` starts with, after any white space.
std::optional<std::uint64_t> leading_number(std::string_view text);

/// The number on the line that starts with `key`, in files such as memory.events.
std::optional<std::uint64_t> keyed_number(std::string_view text, std::string_view key);

bool is_utf8(std::string_view bytes);

/// Puts U+FFFD in place of each ill-formed sequence, as Python's "replace" does.
std::string to_valid_utf8(std::string_view bytes);

/// Returns a text file's contents as UTF-8, with no byte order mark and with LF for CRLF. It is read as
/// UTF-16 only if its byte order mark says so, and then throws PolicyError if it is not valid.
std::string plain_text(std::string_view bytes);

/// Returns the text as one line, with control characters and invalid UTF-8 written as \xNN.
std::string escape_controls(std::string_view bytes);

/// As escape_controls, and also safe as text or an attribute's value in HTML or XML.
std::string escape_markup(std::string_view bytes);

std::string to_hex(std::string_view bytes);

/// Accepts only what to_hex writes: pairs of lower-case digits.
std::optional<std::string> from_hex(std::string_view text);

std::string to_base64(std::string_view bytes);

/// Decodes up to the first character that is not base64. Padding is optional.
std::string from_base64(std::string_view text);

}  // namespace agentbox::sys
