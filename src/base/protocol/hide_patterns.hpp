#pragma once

#include <string>
#include <vector>

namespace agentbox::protocol {

/// The patterns of filesystem.hide. One with no slash is for a name at any depth, and any other for a path
/// from the top of the folder that is shown. The paths here are relative to that top.
class HidePatterns {
public:
    explicit HidePatterns(const std::vector<std::string>& patterns);

    /// Whether the path, or a folder that it is in, is hidden.
    [[nodiscard]] bool covers(const std::string& path) const;

    /// Whether anything inside this folder could be hidden.
    [[nodiscard]] bool reaches_into(const std::string& folder) const;

    /// The extra patterns that are needed to hide the same files when this folder is shown by itself.
    [[nodiscard]] std::vector<std::string> seen_from(const std::string& folder) const;

private:
    std::vector<std::string> names_;
    std::vector<std::vector<std::string>> paths_;
};

}  // namespace agentbox::protocol
