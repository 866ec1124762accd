#include "features/images/image_frames.hpp"

#include <agentbox/error.hpp>

#include "base/sys/format.hpp"

namespace agentbox::images {

void refuse_image_output(std::string_view what) {
    throw PolicyError{sys::format("reading it gave {}", what)};
}

void ImageFrames::accept(std::string_view bytes,
                         const std::function<void(const protocol::ImagePart&)>& take) try {
    using Length = std::uint32_t;
    std::string_view rest = pending_.append(bytes);
    while (rest.size() >= sizeof(Length)) {
        const auto length = protocol::Reader{rest}.read<Length>();
        if (length > 2 * protocol::chunk_size) refuse_image_output("a message that is too large");
        if (rest.size() < sizeof length + length) break;
        take(protocol::decode<protocol::ImagePart>(rest.substr(sizeof length, length)));
        rest.remove_prefix(sizeof length + length);
    }
    pending_.erase(0, pending_.size() - rest.size());
} catch (const protocol::ProtocolError& error) {
    refuse_image_output(error.what());
}

}  // namespace agentbox::images
