#pragma once

#include <filesystem>
#include <string>

#include "base/protocol/image_messages.hpp"
#include "features/images/image_frames.hpp"

namespace agentbox::images {

/// Writes `root` and `environment` in a folder, from the output of agentbox-unpack. A hostile image may have
/// taken over that program. So no link is followed, nothing is replaced, and the host decides the modes and
/// bounds the size.
class ImageWriter {
public:
    /// With no folder, only a digest is accepted.
    ImageWriter(const std::filesystem::path& folder, std::uint64_t most_bytes);

    void accept(std::string_view bytes);

    /// Throws unless the output was complete.
    [[nodiscard]] const std::string& digest() const;

private:
    void take(const protocol::ImagePart& part);
    void begin(const protocol::PutFile& entry);
    void add(std::string_view bytes);
    void end_file();
    [[nodiscard]] sys::Fd folder_of(const std::string& path) const;

    sys::Fd root_;
    sys::Fd environment_;
    std::uint64_t room_;
    std::uint64_t entries_left_;
    ImageFrames frames_;
    protocol::PutFile entry_;
    sys::Fd file_;
    std::string digest_;
};

}  // namespace agentbox::images
