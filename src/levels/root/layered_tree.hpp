#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <vector>

namespace agentbox::levels {

/// Looks up paths in an image's layers as overlayfs would, for a process that cannot mount them.
class LayeredTree {
public:
    struct Found {
        std::string path;  ///< In the image, with no link in it but perhaps the last part.
        struct stat status{};
        /// Its paths on the host, the top one first. Only a folder has more than one.
        std::vector<std::string> sources;
    };

    LayeredTree() = default;
    /// The top one comes first.
    explicit LayeredTree(std::vector<std::string> layers);

    [[nodiscard]] const std::vector<std::string>& layers() const { return layers_; }

    /// Follows links, which lead where they would in the image.
    [[nodiscard]] std::optional<Found> resolve(const std::string& path) const;

    /// What is in a folder. Links are not followed.
    [[nodiscard]] static std::vector<Found> list(const Found& folder);

private:
    std::vector<std::string> layers_;
};

}  // namespace agentbox::levels
