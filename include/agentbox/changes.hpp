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
struct OutsideDiff;
}  // namespace overlay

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

    /// Whether the content is binary, so that a diff cannot show its lines.
    [[nodiscard]] AGENTBOX_API bool is_binary() const;
};

AGENTBOX_API std::string_view to_string(Change::Kind kind);

/// A commit that the cell has added to a repository's history. Its text is untrusted.
struct GitCommit {
    std::string repository{};  ///< The git folder in the overlay, such as ".git".
    std::string id{};
    std::string author{};
    std::string subject{};
};

/// A branch, tag or other ref that the cell has made, moved or deleted.
struct GitRef {
    std::string repository{};  ///< The git folder in the overlay, such as ".git".
    std::string name{};        ///< Such as "refs/heads/main", "refs/stash@{1}" or "HEAD". Untrusted.
    /// An object's id, or "ref: " and another ref's name. Empty if there was no such ref.
    std::string before{};
    std::string after{};    ///< Likewise. Empty if the cell has deleted it.
    bool conflict = false;  ///< The host has moved the ref too, or apply() would refuse it otherwise.
};

/// The reason for leaving out a pipe or a socket. Unlike the other reasons, it means that no data is lost.
inline constexpr const char* not_a_regular_file = "not a regular file";

/// The reason that apply() gives for a name that matches ApplyOptions::leave.
inline constexpr const char* left_on_request = "it was to be left";

struct ApplyOptions {
    bool git_settings = false;         ///< Also write hooks and settings, which git would run on the host.
    std::vector<std::string> leave{};  ///< Changes to skip, as patterns like those of filesystem.hide.
    bool ignored = false;              ///< Also apply the changes to files that git ignores.
};

struct DiffOptions {
    /// Include the contents of binary files, which `git apply` needs. Otherwise they are only named.
    bool binary = true;
};

/// How an overlay differs from the host's folder. A plain value that outlives the cell.
struct AGENTBOX_API Changes {
    std::filesystem::path folder{};
    std::vector<Change> files{};  ///< The work: nothing from `.git`, and nothing that git ignores.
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

    /// The changed files that git ignores. They are applied only with ApplyOptions::ignored.
    std::vector<std::string> ignored{};
    std::vector<GitCommit> commits{};  ///< Each comes before its parents.
    std::vector<GitRef> refs{};
    /// Changes to git's hooks and settings. They are applied only with ApplyOptions::git_settings.
    std::vector<Change> git_settings{};

    /// The data behind `ignored`, `commits` and `refs`, and what was staged.
    std::shared_ptr<const overlay::OutsideDiff> outside_diff{};

    /// The paths whose entries in git's index change. Untrusted.
    std::vector<std::string> staged{};
    /// The paths for which a new commit or the index has a version that is neither the host's nor the diff's.
    std::vector<std::string> not_in_diff{};

    /// Returns a diff in git's format. The code's bytes are not escaped. Lines that are not UTF-8 are given
    /// as a binary patch, if the options allow those.
    [[nodiscard]] std::string diff(const DiffOptions& options = {}) const;

    /// Writes the diff to a file atomically. Lines that are not UTF-8 stay lines.
    void save_diff(const std::filesystem::path& file) const;

    /// Writes what the diff lacks under another folder: the ignored files in `ignored`, git's new objects in
    /// `git`, its settings in `git-settings`, and a list of the changed refs in `refs`.
    void save_outside_diff(const std::filesystem::path& to) const;

    /// These carry `outside_diff` to another process, which must have the same version of agentbox.
    [[nodiscard]] std::string encode_outside_diff() const;
    void decode_outside_diff(std::string_view bytes);

    /// Writes the changes to the host's folder, all or none. Returns the names that were skipped, each with
    /// the reason. Throws PolicyError if one of the host's files has changed meanwhile. Safe to call again.
    std::map<std::string, std::string> apply(const ApplyOptions& options = {}) const;  // NOLINT(*-nodiscard)
};

}  // namespace agentbox
