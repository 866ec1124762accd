#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "features/overlay/cell_view.hpp"
#include "features/overlay/git_helper.hpp"

namespace agentbox::overlay {

/// Tells which paths of an overlay git ignores. The `.gitignore` files are those of one side. The other rules
/// are the host's, and a path is tracked if either side's index has it.
class IgnoreRules {
public:
    enum class Side : bool { host, cell };

    explicit IgnoreRules(const CellView& cell);

    /// `path` is not in a `.git`. After a failure, nothing is ignored, so that no change escapes review.
    bool ignores(const std::string& path, bool is_folder, Side side);
    [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }

    /// Whether the host's index has these bytes for the path, so that git can bring them back.
    bool is_stored_by_git(const std::string& path, std::string_view bytes);

    /// The size of the ids in the repository that the overlay is in.
    [[nodiscard]] std::size_t id_size() const;

private:
    struct Repository {
        sys::Fd git_folder{};     ///< The host's. Empty if the cell has made the repository.
        sys::Fd common_folder{};  ///< It differs for a linked worktree.
        std::string cell_git_folder{};
        bool has_read_indexes = false;
        bool tracks_all = false;  ///< An index cannot be read.
        /// Each tracked path, with its id in the host's index.
        std::map<std::string, std::string> tracked{};
    };

    /// The rules for what is directly in a folder.
    struct Scope {
        std::vector<protocol::IgnoreQuery::File> files{};
        bool is_ignored = false;
    };

    // A long path starts at the top of the outermost repository, which may be above the overlay.
    [[nodiscard]] std::string long_path(const std::string& path) const;
    [[nodiscard]] std::optional<std::string> overlay_path(const std::string& long_path) const;

    void find_outer_repository();
    Repository* repository_at(const std::string& folder);
    void read_indexes(Repository& repository) const;
    bool is_tracked(const std::string& path);
    const Scope& scope_of(const std::string& folder, Side side);
    void add_rules(Scope& scope, const std::string& folder, const std::string& text);
    [[nodiscard]] std::string gitignore_in(const std::string& folder, Side side) const;
    bool matches(const Scope& scope, std::string path);
    GitHelper& helper();

    const CellView& cell_;
    sys::Fd outer_top_;
    std::string prefix_ = ".";  ///< The overlay's long path.
    std::map<std::string, std::optional<Repository>> repositories_;
    std::array<std::map<std::string, Scope>, 2> scopes_;
    std::map<std::string, std::uint32_t> file_numbers_;
    std::unique_ptr<GitHelper> helper_;
    std::optional<std::string> failure_;
};

}  // namespace agentbox::overlay
