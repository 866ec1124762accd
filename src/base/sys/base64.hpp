#pragma once

#include <string>
#include <string_view>

#include <boost/beast/core/detail/base64.hpp>

namespace agentbox::sys {

inline std::string to_base64(std::string_view bytes) {
    namespace codec = boost::beast::detail::base64;
    std::string text(codec::encoded_size(bytes.size()), '\0');
    text.resize(codec::encode(text.data(), bytes.data(), bytes.size()));
    return text;
}

/// It stops at the first letter that is not base64.
inline std::string from_base64(const std::string& text) {
    std::string bytes(text.size(), '\0');
    bytes.resize(boost::beast::detail::base64::decode(bytes.data(), text.data(), text.size()).first);
    return bytes;
}

}  // namespace agentbox::sys
