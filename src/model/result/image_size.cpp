#include "model/result/image_size.hpp"

#include <algorithm>
#include <cstdint>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "model/result/markup_text.hpp"

namespace agentbox::results {
namespace {

std::uint32_t big_endian_number(std::string_view bytes) {
    std::uint32_t number = 0;
    for (const char byte : bytes) number = (number << 8U) | static_cast<unsigned char>(byte);
    return number;
}

std::string size_from(std::string_view width, std::string_view height) {
    return sys::format("{}x{}", big_endian_number(width), big_endian_number(height));
}

/// Each segment is 0xFF, a marker and a length. The size is in the one that starts a frame.
std::string jpeg_size(std::string_view segments) {
    while (segments.size() >= 9 && segments[0] == '\xFF') {
        const auto marker = big_endian_number(segments.substr(1, 1));
        if (marker >= 0xC0 && marker <= 0xCF && marker != 0xC4 && marker != 0xC8 && marker != 0xCC)
            return size_from(segments.substr(7, 2), segments.substr(5, 2));
        const std::size_t length = marker == 0xFF ? 1 : 2 + big_endian_number(segments.substr(2, 2));
        segments.remove_prefix(std::min(length, segments.size()));
    }
    return {};
}

/// The lengths keep their units, such as pt.
std::string svg_size(std::string_view svg) {
    constexpr std::size_t longest_length = 16;
    const auto from_tag = svg.substr(std::min(svg.find("<svg"), svg.size()));
    const auto tag = from_tag.substr(0, from_tag.find('>'));
    const auto width = attribute_of(tag, "width").substr(0, longest_length);
    const auto height = attribute_of(tag, "height").substr(0, longest_length);
    return width.empty() || height.empty() ? "" : sys::escape_controls(sys::format("{}x{}", width, height));
}

}  // namespace

std::string image_size(std::string_view bytes) {
    if (bytes.starts_with("\x89PNG\r\n\x1A\n") && bytes.size() >= 24)
        return size_from(bytes.substr(16, 4), bytes.substr(20, 4));
    if (bytes.starts_with("GIF8") && bytes.size() >= 10)
        return size_from(std::string{bytes[7], bytes[6]}, std::string{bytes[9], bytes[8]});
    return bytes.starts_with("\xFF\xD8") ? jpeg_size(bytes.substr(2)) : svg_size(bytes);
}

}  // namespace agentbox::results
