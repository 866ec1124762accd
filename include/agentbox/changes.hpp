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
        std::optional<std::string> data{};  ///< The content, or a link's target. Empty for a large host file.
        std::uint32_t mode = 0644;
        bool is_link = false;
    };

    std::string path{};  ///< Untrusted: chosen by the code.
    std::optional<Version> before{};
    std::optional<Version> after{};
    bool conflict = false;  ///< The host has changed, moved or deleted the file since the cell was made.
    std::string stamp{};    ///< The host file's state, so that apply() can detect a later change.

    [[nodiscard]] Kind kind() const {
        if (!after) return Kind::deleted;
        return before ? Kind::modified : Kind::added;
    }

    /// Whether the content is binary, so that a diff shows only the file's name.
    [[nodiscard]] AGENTBOX_API bool is_binary() const;
};

AGENTBOX_API std::string_view to_string(Change::Kind kind);

/// The reason for leaving out a pipe or a socket. Unlike the other reasons, it means that no data is lost.
inline constexpr const char* not_a_regular_file = "not a regular file";

/// The reason that apply() gives for a name that matches ApplyOptions::leave.
inline constexpr const char* left_on_request = "it was to be left";

struct ApplyOptions {
    bool git_settings = false;         ///< Also write hooks and settings, which git would run on the host.
    std::vector<std::string> leave{};  ///< Changes to skip, as patterns like those of filesystem.hide.
};

/// How an overlay differs from the host's folder. A plain value that outlives the cell.
struct AGENTBOX_API Changes {
    std::filesystem::path folder{};
    std::vector<Change> files{};
    std::vector<std::string> folders_added{};
    std::vector<std::string> folders_deleted{};
    /// Changes that could not be returned: each name with the reason.
    std::map<std::string, std::string> omitted{};
    /// The permissions of folders that were added or made more private.
    std::map<std::string, std::uint32_t> folder_modes{};

    /// When each file was last written in the cell, in nanoseconds since 1970. apply() keeps their order.
    std::map<std::string, std::int64_t> file_times{};

    /// Shared with the originating session, so that apply() can tell it which versions were written.
    std::shared_ptr<overlay::CommonVersions> common_versions{};

    /// Returns a diff in git's format. The code's bytes are not escaped.
    [[nodiscard]] std::string diff() const;

    /// Writes diff() to a file atomically.
    void save_diff(const std::filesystem::path& file) const;

    /// Writes the changes to the host's folder, all or none. Returns the names that were skipped, each with
    /// the reason. Throws PolicyError if one of the host's files has changed meanwhile. Safe to call again.
    std::map<std::string, std::string> apply(const ApplyOptions& options = {}) const;  // NOLINT(*-nodiscard)
};

}  // namespace agentbox
