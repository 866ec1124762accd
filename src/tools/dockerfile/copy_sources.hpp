#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/protocol/hide_patterns.hpp"
#include "tools/dockerfile/ignore_rules.hpp"
#include "tools/dockerfile/stage.hpp"

namespace agentbox::dockerfile {

/// What COPY reads from. Paths are relative to its top, which is ".", and links never lead out of it.
class CopySource {
public:
    CopySource() = default;
    virtual ~CopySource() = default;
    AGENTBOX_IMMOVABLE(CopySource);

    enum class Kind : std::uint8_t { missing, file, folder };
    [[nodiscard]] virtual Kind kind_of(const std::string& path) = 0;
    [[nodiscard]] virtual std::vector<std::string> names_in(const std::string& folder) = 0;

    /// A folder is its entries alone, and a file has the empty path.
    virtual void pack(const std::string& path, trees::Sink& sink) = 0;

    /// The paths that a pattern matches, sorted.
    std::vector<std::string> matches_of(const std::string& pattern);
};

/// The build's folder on the host, without what .dockerignore and filesystem.hide leave out. Root owns its
/// files.
class ContextSource final : public CopySource {
public:
    ContextSource(std::filesystem::path folder, IgnoreRules rules, const std::vector<std::string>& hide)
        : folder_{std::move(folder)}, rules_{std::move(rules)}, hiding_{hide} {}

    [[nodiscard]] Kind kind_of(const std::string& path) override;
    [[nodiscard]] std::vector<std::string> names_in(const std::string& folder) override;
    void pack(const std::string& path, trees::Sink& sink) override;

    /// Nothing if the path is missing or left out.
    [[nodiscard]] std::optional<std::filesystem::path> path_on_host(const std::string& path) const;

private:
    [[nodiscard]] bool is_left_out(const std::string& path) const {
        return rules_.ignores(path) || hiding_.covers(path);
    }

    std::filesystem::path folder_;
    IgnoreRules rules_;
    protocol::HidePatterns hiding_;
};

/// Another stage, or an image. It is read in a cell, since the host may not be able to read every user's
/// files.
class ImageSource final : public CopySource {
public:
    ImageSource(const BuildContext& build, images::StoredImage image)
        : build_{build}, image_{std::move(image)} {}

    [[nodiscard]] const std::string& digest() const { return image_.digest; }
    [[nodiscard]] Kind kind_of(const std::string& path) override;
    [[nodiscard]] std::vector<std::string> names_in(const std::string& folder) override;
    void pack(const std::string& path, trees::Sink& sink) override;

private:
    StepCell& cell();

    const BuildContext& build_;
    images::StoredImage image_;
    std::unique_ptr<StepCell> cell_;
};

}  // namespace agentbox::dockerfile
