#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/crypto/crypto.hpp"
#include "features/images/image_frames.hpp"

namespace agentbox::images {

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
    std::uint64_t room_;
    std::vector<std::string> digests_;
    std::size_t verified_ = 0;
    ImageFrames frames_;
    crypto::Sha256 hash_;
    sys::Fd file_;
};

}  // namespace agentbox::images
