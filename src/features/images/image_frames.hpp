#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/protocol/image_messages.hpp"

namespace agentbox::images {

/// Throws a PolicyError that says what agentbox-unpack printed and should not have.
[[noreturn]] void refuse_image_output(std::string_view what);

/// Splits the output of agentbox-unpack into messages.
class ImageFrames {
public:
    void accept(std::string_view bytes, const std::function<void(const protocol::ImagePart&)>& take);

private:
    std::string pending_;
};

}  // namespace agentbox::images
