#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <tuple>

#include <agentbox/changes.hpp>
#include <agentbox/result.hpp>

#include "base/protocol/hiding.hpp"
#include "base/sys/fd.hpp"
#include "features/overlay/common_versions.hpp"
#include "features/overlay/hidden_tracked_files.hpp"
#include "features/overlay/host_file.hpp"
#include "features/overlay/ignored_source.hpp"
#include "features/overlay/original_names.hpp"
#include "features/overlay/tree.hpp"

namespace agentbox::overlay {

/// A host's folder as it was when an overlay was laid on it. Only its names are kept: a file has changed
/// since if its ctime, which nobody can set, is later.
class Baseline {
public:
    /// `disk` is the cell's limit. `source_pattern` is for IgnoredSource.
    Baseline(std::string folder, const std::vector<std::string>& hide, std::optional<ByteSize> disk,
             const std::string& source_pattern);

    /// For a branch. What either applies from here on is, to the other, a change on the host.
    [[nodiscard]] std::shared_ptr<Baseline> branch();

    /// What the cell must be given before any program runs, by whole paths.
    [[nodiscard]] std::map<std::string, Tree::Entry> first_files() const;

    /// Leaves only the program's own work in `upper`, which is all that has been written in the cell.
    void take_out_first_files(Tree& upper) const;

    /// If the folder has been moved, this still compares with it, so that the cell's work can be rescued.
    [[nodiscard]] Changes compare(Tree upper);
    [[nodiscard]] bool can_compare();

    /// Frees a descriptor. From then on the folder is found only by its path.
    void close_folder();

    /// An overlay has one name for a whole folder that is gone. This puts its files in a step's result.
    void name_deleted_files(Result& result);

    /// What both sides had at a path before either changed it.
    [[nodiscard]] NameKind shared_kind(const std::string& path) const;

    [[nodiscard]] CommonVersions& common_versions() const { return *common_; }
    [[nodiscard]] const std::string& folder() const { return origin_->folder; }

    /// One word that tells this baseline from any other.
    [[nodiscard]] const std::string& id() const { return id_; }

    /// Whether that id is its own, or that of one that it branched from.
    [[nodiscard]] bool descends_from(const std::string& id) const {
        return id == id_ || trunks_.contains(id);
    }

private:
    friend class Comparison;

    /// What never changes, and so is shared with branches.
    struct Origin {
        std::string folder;
        protocol::Hiding hiding;
        std::int64_t moment;
        OriginalNames names;
        HiddenTrackedFiles tracked;
        IgnoredSource source;
    };

    explicit Baseline(std::shared_ptr<const Origin> origin) : origin_{std::move(origin)} {}
    static std::string new_id();
    [[nodiscard]] bool has_moved() const;
    void add_files_in(int top, const std::string& folder, std::size_t depth, Result& result);

    std::shared_ptr<const Origin> origin_;
    std::string id_ = new_id();
    std::set<std::string> trunks_;
    std::shared_ptr<CommonVersions> common_ = std::make_shared<CommonVersions>();
    std::mutex mutex_;
    sys::Fd first_top_;
    /// Path, stamp and hash of each file that was found unchanged. An apply that is undone moves its ctime.
    std::set<std::tuple<std::string, std::string, std::size_t>> unchanged_;
    std::set<std::string> named_as_deleted_;
};

}  // namespace agentbox::overlay
