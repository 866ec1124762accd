#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/protocol/image_messages.hpp"

namespace agentbox::images {

/// Throws a PolicyError that says what agentbox-unpack printed and should not have.
[[noreturn]] void refuse_image_output(std::string_view what);

/// Cuts what agentbox-unpack prints into its messages.
class ImageFrames {
public:
    void accept(std::string_view bytes, const std::function<void(const protocol::ImagePart&)>& take);

private:
    std::string pending_;
};

}  // namespace agentbox::images
