#pragma once

#include <string>
#include <string_view>

namespace agentbox::results {

/// "WIDTHxHEIGHT" from the header of a PNG, JPEG, GIF or SVG, or empty. No image is decoded.
std::string image_size(std::string_view bytes);

}  // namespace agentbox::results
