#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace agentbox::images {

/// A cache entry that maps an archive or layout to its verified digest, so that it is not read again until
/// one of its files changes.
class VerifiedSource {
public:
    /// Construct this before reading the source, so that a change during the reading invalidates the entry.
    explicit VerifiedSource(const std::filesystem::path& source);

    [[nodiscard]] std::optional<std::string> digest() const;

    /// Does nothing in a cache that is read-only.
    void note(const std::string& digest) const;

private:
    std::optional<std::filesystem::path> note_;
};

}  // namespace agentbox::images
