#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace agentbox::images {

/// A cache entry that maps an image's source to its verified digest, so that it is not read again until
/// one of its files changes.
class VerifiedSource {
public:
    /// Construct this before reading the source, so that a change during the reading invalidates the entry.
    explicit VerifiedSource(const std::filesystem::path& source);

    [[nodiscard]] std::optional<std::string> digest() const;

    /// Does nothing in a cache that is read-only.
    void record(const std::string& digest) const;

private:
    std::optional<std::filesystem::path> entry_;
};

}  // namespace agentbox::images
