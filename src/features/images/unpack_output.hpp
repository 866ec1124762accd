#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/crypto/crypto.hpp"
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
    std::uint64_t bytes_left_;
    std::uint64_t entries_left_;
    ImageFrames frames_;
    protocol::PutFile entry_;
    sys::Fd file_;
    std::string digest_;
};

/// Checks the layers that agentbox-unpack prints against the digests in an image's configuration. What passes
/// belongs to that image, even if the archive that it came from took the program over.
class LayerVerifier {
public:
    /// With a folder, the configuration and layers are also stored there. Throws PolicyError.
    LayerVerifier(std::string_view configuration, std::filesystem::path folder, std::uint64_t most_bytes);

    void accept(std::string_view bytes);

    /// Throws unless every layer has come, and nothing more.
    void finish() const;

private:
    void take(const protocol::ImagePart& part);
    [[nodiscard]] sys::Fd create(const std::string& name) const;

    std::filesystem::path folder_;
    std::uint64_t bytes_left_;
    std::vector<std::string> digests_;
    std::size_t verified_ = 0;
    ImageFrames frames_;
    crypto::Sha256 hash_;
    sys::Fd file_;
};

}  // namespace agentbox::images
