#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace agentbox::images {

/// The cache's note that an archive or layout was found to hold an image, so that it is not read again until
/// one of its files changes.
class VerifiedSource {
public:
    /// Make it before the source is read, so that a change during the reading voids the note.
    explicit VerifiedSource(const std::filesystem::path& source);

    [[nodiscard]] std::optional<std::string> digest() const;

    /// Does nothing in a cache that is read-only.
    void note(const std::string& digest) const;

private:
    std::optional<std::filesystem::path> note_;
};

}  // namespace agentbox::images
