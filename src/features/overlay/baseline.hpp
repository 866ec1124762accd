#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <tuple>

#include <agentbox/changes.hpp>

#include "base/protocol/hide_patterns.hpp"
#include "base/sys/fd.hpp"
#include "features/overlay/common_versions.hpp"
#include "features/overlay/git_changes.hpp"
#include "features/overlay/git_files.hpp"
#include "features/overlay/host_file.hpp"
#include "features/overlay/index_owners.hpp"
#include "features/overlay/original_names.hpp"
#include "features/overlay/tree.hpp"

namespace agentbox::overlay {

/// The state of a host's folder when an overlay was mounted on it. Only its names are stored. A file has
/// changed since then if its ctime, which nobody can set, is later.
class Baseline {
public:
    /// `disk` is the cell's limit. `source_pattern` is for IgnoredSource, and `owner_in_cell` for
    /// IndexOwners.
    Baseline(std::string folder, const std::vector<std::string>& hide, std::optional<ByteSize> disk,
             const std::string& source_pattern, const std::optional<protocol::Account>& owner_in_cell = {});

    /// Makes the baseline for a branch of the session. From then on, what one applies looks to the other like
    /// a change on the host.
    [[nodiscard]] std::shared_ptr<Baseline> branch();

    /// The files that agentbox adds to the cell before any program runs, by absolute path.
    [[nodiscard]] std::map<std::string, Tree::Entry> first_files(const std::string& workspace) const;

    /// Removes first_files() from `upper`, the overlay's upper layer, so that only the program's own work is
    /// left.
    void take_out_first_files(Tree& upper) const;

    /// Compares the upper layer with the host's folder. It works even if the folder has been moved, so that
    /// the cell's work is not lost.
    [[nodiscard]] Changes compare(Tree upper);
    [[nodiscard]] bool can_compare();

    /// As compare(), but git's own files and those that it ignores are in `files` like any other.
    [[nodiscard]] Changes compare_all_files(Tree upper);

    /// See note_restored_git_values(). `files` are from compare_all_files().
    void note_restored_git_values(Tree upper, const Changes& files, const std::optional<GitValues>& saved,
                                  bool is_own_archive);

    /// Frees a descriptor. From then on the folder is found only by its path.
    void close_folder();

    /// What was at a path before the cell or the host changed it.
    [[nodiscard]] NameKind shared_kind(const std::string& path) const;

    [[nodiscard]] CommonVersions& common_versions() const { return *common_; }
    [[nodiscard]] const std::string& folder() const { return origin_->folder; }

    /// A unique id.
    [[nodiscard]] const std::string& id() const { return id_; }

    /// Whether `id` is this baseline's, or that of one that it branched from.
    [[nodiscard]] bool descends_from(const std::string& id) const {
        return id == id_ || ancestors_.contains(id);
    }

private:
    friend class Comparison;

    /// The part that never changes, which branches share.
    struct Origin {
        std::string folder;
        protocol::HidePatterns hiding;
        std::int64_t moment;
        OriginalNames names;
        HiddenTrackedFiles tracked;
        IgnoredSource source;
        GitOrigins repositories;
        IndexOwners owners;
    };

    explicit Baseline(std::shared_ptr<const Origin> origin) : origin_{std::move(origin)} {}
    static std::string new_id();
    [[nodiscard]] bool has_moved() const;
    [[nodiscard]] sys::Fd open_top() const;

    std::shared_ptr<const Origin> origin_;
    std::string id_ = new_id();
    std::set<std::string> ancestors_;
    std::shared_ptr<CommonVersions> common_ = std::make_shared<CommonVersions>();
    std::mutex mutex_;
    sys::Fd first_top_;
    /// The path, stamp and hash of each file that was found unchanged. They are remembered because an apply
    /// that is rolled back changes a file's ctime.
    std::set<std::tuple<std::string, std::string, std::size_t>> unchanged_;
};

}  // namespace agentbox::overlay
