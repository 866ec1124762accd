#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <tuple>

#include <agentbox/changes.hpp>
#include <agentbox/result.hpp>

#include "changes/hidden_tracked_files.hpp"
#include "changes/host_file.hpp"
#include "changes/original_names.hpp"
#include "changes/tree.hpp"
#include "protocol/hiding.hpp"

namespace agentbox::changes {

/// What applying a session's changes has left at each path. Any thread may use it.
class AppliedNames {
public:
    void set(const std::string& path, NameKind kind);
    [[nodiscard]] std::optional<NameKind> find(const std::string& path) const;
    [[nodiscard]] std::shared_ptr<AppliedNames> copy() const;

private:
    mutable std::mutex mutex_;
    std::map<std::string, NameKind> kinds_;
};

/// A host's folder as it was when an overlay was laid on it. Only its names are kept: a file has changed
/// since if its ctime, which nobody can set, is later.
class Baseline {
public:
    /// `disk` is the cell's limit.
    Baseline(std::string folder, const std::vector<std::string>& hide, std::optional<ByteSize> disk);

    /// For a branch. What either applies from here on is, to the other, a change on the host.
    [[nodiscard]] std::shared_ptr<Baseline> branch();

    /// What the cell must be given before any program runs, by whole paths.
    [[nodiscard]] std::map<std::string, Tree::Entry> first_files() const;

    /// `upper` is what the cell has written.
    [[nodiscard]] Changes compare(Tree upper);

    /// For a change that is known by other means to be older than the host's file, or than its absence.
    void mark_as_conflict(const Change& change);

    /// An overlay has one name for a whole folder that is gone. This puts its files in a step's result.
    void name_deleted_files(Result& result);

private:
    friend class Comparison;

    /// What never changes, and so is shared with branches.
    struct Origin {
        std::string folder;
        protocol::Hiding hiding;
        std::int64_t moment;
        OriginalNames names;
        HiddenTrackedFiles tracked;
    };

    explicit Baseline(std::shared_ptr<const Origin> origin) : origin_{std::move(origin)} {}
    void add_files_in(int top, const std::string& folder, std::size_t depth, Result& result);

    std::shared_ptr<const Origin> origin_;
    std::shared_ptr<AppliedNames> applied_ = std::make_shared<AppliedNames>();
    std::mutex mutex_;
    /// Path, size and hash of each version that the cell has offered. It may have been applied.
    std::set<std::tuple<std::string, std::size_t, std::size_t>> offered_;
    /// Path, stamp and hash of each file that was found unchanged. An apply that is undone moves its ctime.
    std::set<std::tuple<std::string, std::string, std::size_t>> unchanged_;
    std::set<std::pair<std::string, std::string>> marked_conflicts_;  ///< Path and stamp.
    std::set<std::string> named_as_deleted_;
};

}  // namespace agentbox::changes
