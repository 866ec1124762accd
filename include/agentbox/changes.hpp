#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/export.hpp>

namespace agentbox {

namespace overlay {
class CommonVersions;
}

/// A file or link that a cell has added, modified or deleted in its overlay.
struct Change {
    enum class Kind : std::uint8_t { added, modified, deleted };

    struct Version {
        std::optional<std::string> data{};  ///< A link's target. A large file of the host's is not read.
        std::uint32_t mode = 0644;
        bool is_link = false;
    };

    std::string path{};  ///< The code chose it.
    std::optional<Version> before{};
    std::optional<Version> after{};
    bool conflict = false;  ///< The host has changed, moved or deleted it since the cell was made.
    std::string stamp{};    ///< Tells whether it changes again.

    [[nodiscard]] Kind kind() const {
        if (!after) return Kind::deleted;
        return before ? Kind::modified : Kind::added;
    }

    /// Whether a diff can only name it.
    [[nodiscard]] AGENTBOX_API bool is_binary() const;
};

AGENTBOX_API std::string_view to_string(Change::Kind kind);

/// The reason for leaving out a pipe or a socket. Unlike the other reasons, it means that no data is lost.
inline constexpr const char* not_a_regular_file = "not a regular file";

/// The reason that apply() gives for a name that matches ApplyOptions::leave.
inline constexpr const char* left_on_request = "it was to be left";

struct ApplyOptions {
    bool git_settings = false;         ///< Also write hooks and settings, which git would run on the host.
    std::vector<std::string> leave{};  ///< Patterns, as in filesystem.hide, for changes that are not wanted.
};

/// How an overlay differs from the host's folder. It is a plain value, which outlives the cell.
struct AGENTBOX_API Changes {
    std::filesystem::path folder{};
    std::vector<Change> files{};
    std::vector<std::string> folders_added{};
    std::vector<std::string> folders_deleted{};
    std::map<std::string, std::string> omitted{};         ///< Each name with the reason.
    std::map<std::string, std::uint32_t> folder_modes{};  ///< Of those that are added, or made more private.

    /// When each file was last written in the cell, in nanoseconds since 1970. apply() keeps their order.
    std::map<std::string, std::int64_t> file_times{};

    /// How apply() tells the session that these came from what it has written.
    std::shared_ptr<overlay::CommonVersions> common_versions{};

    /// In git's format, with the code's bytes as they are.
    [[nodiscard]] std::string diff() const;

    /// Writes that to a file, whole or not at all.
    void save_diff(const std::filesystem::path& file) const;

    /// Writes them to the host's folder, all or none, and returns the names that it left alone, each with the
    /// reason. If one of the files has changed meanwhile, it throws PolicyError. It can be run again.
    std::map<std::string, std::string> apply(const ApplyOptions& options = {}) const;  // NOLINT(*-nodiscard)
};

}  // namespace agentbox
