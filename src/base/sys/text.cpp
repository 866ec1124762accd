#include "base/sys/text.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>

#include <agentbox/error.hpp>

#include <boost/algorithm/hex.hpp>
#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/binary_from_base64.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <boost/locale/encoding_utf.hpp>

#include "base/sys/format.hpp"

namespace agentbox::sys {
namespace {

constexpr std::string_view white_space = " \t\r\n";
constexpr std::string_view replacement_character = "\xEF\xBF\xBD";

struct Sequence {
    std::size_t length;
    bool valid;
};

/// The first character, or the longest start of one (Unicode, table 3-7).
Sequence first_sequence(std::string_view bytes) {
    const auto lead = static_cast<unsigned char>(bytes[0]);
    if (lead < 0x80) return {1, true};
    if (lead < 0xC2 || lead > 0xF4) return {1, false};
    const std::size_t length =
        2 + static_cast<std::size_t>(lead >= 0xE0) + static_cast<std::size_t>(lead >= 0xF0);
    unsigned low = 0x80;
    unsigned high = 0xBF;
    if (lead == 0xE0) low = 0xA0;
    if (lead == 0xED) high = 0x9F;
    if (lead == 0xF0) low = 0x90;
    if (lead == 0xF4) high = 0x8F;
    for (std::size_t index = 1; index < length; ++index, low = 0x80, high = 0xBF) {
        if (index == bytes.size()) return {index, false};
        const auto byte = static_cast<unsigned char>(bytes[index]);
        if (byte < low || byte > high) return {index, false};
    }
    return {length, true};
}

/// `bytes` starts with a byte order mark.
std::string from_utf16(std::string_view bytes) try {
    namespace conv = boost::locale::conv;
    if (bytes.size() % 2 != 0) throw conv::conversion_error{};
    std::u16string units(bytes.size() / 2, 0);
    std::memcpy(units.data(), bytes.data(), bytes.size());
    if (units.front() != u'\uFEFF')
        std::ranges::for_each(units, [](char16_t& unit) { unit = std::rotl<std::uint16_t>(unit, 8); });
    return conv::utf_to_utf<char>(units, conv::stop);
} catch (const boost::locale::conv::conversion_error&) {
    throw PolicyError{"the text starts as UTF-16, but is cut short or mixes encodings; save it as UTF-8"};
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
    std::vector<std::string_view> pieces;
    while (!text.empty()) {
        const auto end = std::min(text.find_first_of(separators), text.size());
        if (end > 0) pieces.push_back(text.substr(0, end));
        text.remove_prefix(std::min(end + 1, text.size()));
    }
    return pieces;
}

std::string_view trim(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(white_space), text.size()));
    return text.substr(0, text.find_last_not_of(white_space) + 1);
}

std::string lowercase(std::string_view text) {
    std::string lower{text};
    for (char& letter : lower) {
        if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    }
    return lower;
}

std::string uppercase(std::string_view text) {
    std::string upper{text};
    for (char& letter : upper) {
        if (letter >= 'a' && letter <= 'z') letter = static_cast<char>(letter - 'a' + 'A');
    }
    return upper;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
    std::string replaced;
    for (auto at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
        replaced.append(text.substr(0, at)).append(to);
        text.remove_prefix(at + from.size());
    }
    return replaced.append(text);
}

std::optional<std::uint64_t> leading_number(std::string_view text) {
    text = trim(text);
    std::uint64_t number = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc{})
        return std::nullopt;
    return number;
}

std::optional<std::uint64_t> keyed_number(std::string_view text, std::string_view key) {
    for (const auto line : split(text, "\n")) {
        if (line.starts_with(key) && line.find_first_of(" \t") == key.size()) {
            return leading_number(line.substr(key.size()));
        }
    }
    return std::nullopt;
}

bool is_utf8(std::string_view bytes) {
    while (!bytes.empty()) {
        const auto sequence = first_sequence(bytes);
        if (!sequence.valid) return false;
        bytes.remove_prefix(sequence.length);
    }
    return true;
}

std::string to_valid_utf8(std::string_view bytes) {
    std::string text;
    text.reserve(bytes.size());
    while (!bytes.empty()) {
        const auto sequence = first_sequence(bytes);
        text += sequence.valid ? bytes.substr(0, sequence.length) : replacement_character;
        bytes.remove_prefix(sequence.length);
    }
    return text;
}

std::string plain_text(std::string_view bytes) {
    if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return plain_text(from_utf16(bytes));
    if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
    return replace_all(bytes, "\r\n", "\n");
}

std::string escape_controls(std::string_view bytes) {
    std::string text;
    while (!bytes.empty()) {
        const auto [length, valid] = first_sequence(bytes);
        const auto lead = static_cast<unsigned char>(bytes[0]);
        const bool high_control = valid && lead == 0xC2 && static_cast<unsigned char>(bytes[1]) < 0xA0;
        const auto letter = bytes.substr(0, length);
        const bool breaks_or_reorders =
            (letter >= "\xE2\x80\xA8" && letter <= "\xE2\x80\xAE") ||
            (letter >= "\xE2\x81\xA6" && letter <= "\xE2\x81\xA9");  // NOLINT(*-bidirectional)
        if (valid && lead >= 0x20 && lead != 0x7F && !high_control && !breaks_or_reorders) {
            text += bytes.substr(0, length);
        } else {
            for (const char byte : bytes.substr(0, length)) {
                text += sys::format("\\x{:02x}", static_cast<unsigned char>(byte));
            }
        }
        bytes.remove_prefix(length);
    }
    return text;
}

std::string escape_markup(std::string_view bytes) {
    std::string text;
    for (const char letter : escape_controls(bytes)) {
        const bool is_markup = std::string_view{"&<>\"'"}.find(letter) != std::string_view::npos;
        text += is_markup ? sys::format("&#{};", int{letter}) : std::string{letter};
    }
    // XML has no way to write U+FFFE or U+FFFF.
    return replace_all(replace_all(text, "\xEF\xBF\xBE", "\uFFFD"), "\xEF\xBF\xBF", "\uFFFD");
}

std::string to_hex(std::string_view bytes) {
    return boost::algorithm::hex_lower(std::string{bytes});
}

std::optional<std::string> from_hex(std::string_view text) {
    if (text.size() % 2 != 0 || text.find_first_not_of("0123456789abcdef") != std::string_view::npos)
        return std::nullopt;
    return boost::algorithm::unhex(std::string{text});
}

namespace iterators = boost::archive::iterators;

std::string to_base64(std::string_view bytes) {
    using Encoder = iterators::base64_from_binary<iterators::transform_width<const char*, 6, 8>>;
    std::string text((bytes.size() + 2) / 3 * 4, '=');
    std::copy(Encoder{bytes.begin()}, Encoder{bytes.end()}, text.begin());
    return text;
}

std::string from_base64(std::string_view text) {
    using Decoder = iterators::transform_width<iterators::binary_from_base64<const char*>, 8, 6>;
    const auto is_digit = [](char letter) {
        return (letter >= 'A' && letter <= 'Z') || (letter >= 'a' && letter <= 'z') ||
               (letter >= '/' && letter <= '9') || letter == '+';
    };
    std::string bytes((std::ranges::find_if_not(text, is_digit) - text.begin()) * 6 / 8, '\0');
    std::copy_n(Decoder{text.begin()}, bytes.size(), bytes.begin());
    return bytes;
}

}  // namespace agentbox::sys
