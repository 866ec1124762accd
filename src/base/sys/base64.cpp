#include "base/sys/base64.hpp"

#include <algorithm>

#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/binary_from_base64.hpp>
#include <boost/archive/iterators/transform_width.hpp>

namespace agentbox::sys {

namespace iterators = boost::archive::iterators;

std::string to_base64(std::string_view bytes) {
    using Encoder = iterators::base64_from_binary<iterators::transform_width<const char*, 6, 8>>;
    std::string text((bytes.size() + 2) / 3 * 4, '=');
    std::copy(Encoder{bytes.data()}, Encoder{bytes.data() + bytes.size()}, text.begin());
    return text;
}

std::string from_base64(std::string_view text) {
    using Decoder = iterators::transform_width<iterators::binary_from_base64<const char*>, 8, 6>;
    const auto is_digit = [](char letter) {
        return (letter >= 'A' && letter <= 'Z') || (letter >= 'a' && letter <= 'z') ||
               (letter >= '/' && letter <= '9') || letter == '+';
    };
    std::string bytes((std::ranges::find_if_not(text, is_digit) - text.begin()) * 6 / 8, '\0');
    std::copy_n(Decoder{text.data()}, bytes.size(), bytes.begin());
    return bytes;
}

}  // namespace agentbox::sys
