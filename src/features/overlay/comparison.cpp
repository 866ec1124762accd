// Finds a cell's changes, and which of them conflict with the host's.

#include <algorithm>

#include <agentbox/job.hpp>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/baseline.hpp"
#include "features/overlay/binary_patch.hpp"
#include "features/overlay/git_paths.hpp"
#include "features/overlay/host_file.hpp"
#include "features/overlay/ignored_changes.hpp"

namespace agentbox::overlay {

class Comparison {
public:
    /// Whether git's own files, and those that it ignores, are set apart from the work.
    enum class Sorting : bool { none, by_git };

    Comparison(Baseline& baseline, Tree upper, Sorting sorting)
        : baseline_{baseline},
          origin_{*baseline.origin_},
          common_{*baseline.common_},
          upper_{std::move(upper)},
          top_{baseline.open_top()},
          sorting_{sorting},
          work_{.folder = origin_.folder, .common_versions = baseline.common_} {}

    Changes take() {
        auto vanished = common_.existing_paths();
        std::erase_if(vanished, [&](const auto& path) { return upper_.entries.contains(path); });
        baseline_.take_out_first_files(upper_);
        outside_.id_size = rules_.id_size();
        for (const auto& [path, reason] : upper_.omitted) omit(path, reason);
        for (auto& [path, entry] : upper_.entries) compare(path, entry);
        for (const auto& path : vanished) delete_vanished(path);
        for (Changes* part : {&work_, &outside_.ignored, &outside_.git_files}) {
            std::ranges::sort(part->files, {}, &Change::path);
            std::ranges::sort(part->folders_deleted);
        }
        if (sorting_ == Sorting::by_git) add_what_is_outside_the_diff();
        return std::move(work_);
    }

private:
    using Kind = protocol::Node::Kind;
    using Side = IgnoreRules::Side;

    static constexpr const char* hidden_on_host = "the host has a hidden file of that name";
    static constexpr std::uint64_t largest_read = mebibytes(4).bytes;
    static constexpr std::uint64_t most_read = mebibytes(128).bytes;
    static constexpr std::uint64_t most_hashed = gibibytes(4).bytes;

    void add_what_is_outside_the_diff() {
        add_git_changes(cell_, origin_.repositories, common_, rules_, work_, outside_);
        ignore_folders_without_work(work_, outside_);
        find_files_moved_out_of_the_diff(cell_, rules_, work_, outside_);
        if (const auto& failure = rules_.failure())
            work_.omitted[".git/info/exclude"] = sys::to_valid_utf8(
                "git's ignore rules could not be read, so the diff has files that it may ignore: " +
                *failure);
        work_.ignored = ignored_names(outside_);
        for (const auto& change : outside_.ignored.files) {
            if (change.after)
                outside_.ignored_contents.emplace(change.path,
                                                  std::move(upper_.entries.at(change.path).bytes));
        }
        work_.outside_diff = std::make_shared<OutsideDiff>(std::move(outside_));
    }

    /// What the cell has is judged by the cell's rules, and what it has deleted by the host's.
    Changes& part_for(const std::string& path, bool is_folder, Side side) {
        if (sorting_ == Sorting::none) return work_;
        if (is_in_git(path)) return outside_.git_files;
        const bool is_ignored =
            rules_.ignores(path, is_folder, side) && !(side == Side::host && makes_way_for_work(path));
        return is_ignored ? outside_.ignored : work_;
    }

    /// Whether the work cannot be applied unless the host's file or folder is deleted.
    bool makes_way_for_work(const std::string& path) {
        for (auto part = path; part != "."; part = sys::parent_of(part)) {
            const auto entry = upper_.entries.find(part);
            if (entry == upper_.entries.end() || entry->second.node.kind == Kind::gone) continue;
            const auto kind = entry->second.node.kind;
            const bool is_folder = kind == Kind::folder || kind == Kind::fresh_folder;
            return (part == path || !is_folder) && !rules_.ignores(part, is_folder, Side::cell);
        }
        return false;
    }

    void compare(const std::string& path, Tree::Entry& entry) {
        const HostFile host{top_.get(), path};
        if (host.is_in_a_mount) return omit(path, "the host has a mount there");
        if (host.status && !host.is_folder() && !host.is_file_or_link())
            return omit(path, "the host's is not a regular file");
        const auto kind = entry.node.kind;
        if (kind == Kind::folder || kind == Kind::fresh_folder) {
            if (is_hidden(path, host)) return omit(path, hidden_on_host);
            return compare_folder(path, host, entry.node);
        }

        std::optional<Change::Version> after;
        if (kind != Kind::gone) after = {std::nullopt, entry.node.mode & 0777U, kind == Kind::link};
        // Ignored files may be large and on disk, so their bytes are read only if they could decide anything.
        const auto version = [&] {
            return after ? Fingerprint::of(*after, entry.bytes) : Fingerprint::of({});
        };
        const auto common = common_.find(path);
        if (common && common == version()) return compare_applied(path, host, entry.node, std::move(after));
        if (is_hidden(path, host)) return omit(path, hidden_on_host);
        if (entry.node.is_copy_of_host && !common && !common_.has_offered(path, host)) return;
        if (after ? host.is(entry.bytes, after->mode, after->is_link) : !host.status) {
            // A file that both sides have deleted may be back on the host soon, as after `git checkout`.
            if (after || common) common_.set(path, version());
            return note_time_if_rewritten(path, host, entry.node);
        }
        if (host.is_folder()) {
            delete_inside(path, 1);
            delete_folder(path);
        }
        if (!after) return add(path, host, std::nullopt);
        Changes& part = part_for(path, false, Side::cell);
        const auto offered = &part == &work_ ? std::optional{version()} : std::nullopt;
        add_to(part, path, host, std::move(after));
        if (offered) common_.offer(path, *offered);
        if (kind == Kind::file && entry.node.modified) part.file_times[path] = *entry.node.modified;
    }

    /// Whether the host's file is hidden from the cell. One that the cell itself made and applied is not,
    /// until the host changes it.
    [[nodiscard]] bool is_hidden(const std::string& path, const HostFile& host) const {
        if (!host.status || !origin_.hiding.covers(path)) return false;
        const auto common = common_.find(path);
        return !common || (host.is_folder() ? common->kind != NameKind::folder : !common->is_on_host(host));
    }

    /// Handles a file that is unchanged since it was applied. If the host has deleted it, it stays deleted,
    /// unless the cell has written it again, or it is an object that the cell's commits may need.
    void compare_applied(const std::string& path, const HostFile& host, const protocol::Node& node,
                         std::optional<Change::Version> after) {
        if (host.status || node.kind != Kind::file) {
            if (!is_hidden(path, host)) note_time_if_rewritten(path, host, node);
        } else if (const auto applied = common_.applied_time(path);
                   is_git_object(sys::parent_of(path)) || (applied && applied != node.modified)) {
            add(path, host, std::move(after));
        }
    }

    /// A source that was edited and put back is no change, but is newer than what was built meanwhile.
    void note_time_if_rewritten(const std::string& path, const HostFile& host, const protocol::Node& node) {
        if (node.kind == Kind::file && node.modified && host.status &&
            *node.modified != sys::nanoseconds_of(host.status->st_mtim) &&
            node.modified != common_.applied_time(path))
            part_for(path, false, Side::cell).file_times[path] = *node.modified;
    }

    void compare_folder(const std::string& path, const HostFile& host, const protocol::Node& node) {
        // Everything under a replaced folder is new, although the overlay marks only the top folder.
        if (node.kind == Kind::fresh_folder || fresh_.contains(sys::parent_of(path))) {
            fresh_.insert(path);
            if (host.is_folder()) delete_inside(path, 1);
        }
        const std::uint32_t mode = node.mode & 0777U;
        if (host.is_folder()) {
            if (host.narrower_folder_mode(mode) && !is_the_hosts_own_folder(path) &&
                common_.find(path) != Fingerprint::of_folder(mode))
                part_for(path, true, Side::cell).folder_modes[path] = mode;
        } else if (!has_been_removed(path, NameKind::folder)) {
            Changes& part = part_for(path, true, Side::cell);
            part.folders_added.push_back(path);
            part.folder_modes[path] = mode;
        }
        if (common_kind(path) != NameKind::folder) add(path, host, std::nullopt);
    }

    /// Whether the host has made this folder since the overlay began.
    [[nodiscard]] bool is_the_hosts_own_folder(const std::string& path) const {
        const auto kind = common_kind(path);
        return kind ? kind != NameKind::folder : has_been_moved_here(path);
    }

    void delete_folder(const std::string& path) {
        if (!is_the_hosts_own_folder(path)) part_for(path, true, Side::host).folders_deleted.push_back(path);
    }

    void delete_inside(const std::string& folder, std::size_t depth) {
        const sys::Fd opened = sys::try_open_beneath(top_.get(), folder, O_RDONLY | O_DIRECTORY, false);
        if (!opened || depth > bounds::depth) return omit(folder, "what is in it cannot be listed");
        for (const auto& name : sys::list_folder(opened.get())) {
            const auto path = sys::join(folder, name);
            if (upper_.entries.contains(path) || upper_.omitted.contains(path) || origin_.hiding.covers(path))
                continue;
            // The cell may have made these files again, among those that were left out.
            if (upper_.omitted.contains(".")) return omit(folder, "too many files");
            const HostFile host{opened.get(), name};
            if (!sys::is_utf8(name)) {
                omit(sys::to_valid_utf8(path), "its name is not UTF-8");
            } else if (host.is_folder()) {
                delete_inside(path, depth + 1);
                delete_folder(path);
            } else if (baseline_.shared_kind(path) != NameKind::absent || common_.has_offered(path, host)) {
                add(path, host, std::nullopt);  // Otherwise the host has added it, and it stays.
            }
        }
    }

    /// Reports a file that was applied earlier and has since gone from the upper layer. An overlay leaves no
    /// whiteout for a file whose folder was made in the overlay.
    void delete_vanished(const std::string& path) {
        if (upper_.omitted.contains(".")) return;
        for (auto part = path; part != "."; part = sys::parent_of(part)) {
            const auto entry = upper_.entries.find(part);
            if (upper_.omitted.contains(part) ||
                (entry != upper_.entries.end() && entry->second.node.kind != Kind::folder))
                return;
        }
        const HostFile host{top_.get(), path};
        if (!host.status) return common_.set(path, Fingerprint::of(std::nullopt));
        if (is_hidden(path, host)) return;
        host.is_folder() ? delete_folder(path) : add(path, host, std::nullopt);
    }

    void add(const std::string& path, const HostFile& host, std::optional<Change::Version> after) {
        if (!after && !host.is_file_or_link()) return;
        Changes& part = part_for(path, false, after ? Side::cell : Side::host);
        add_to(part, path, host, std::move(after));
    }

    /// `after` comes without its data. Only the work gets that, since only the work is held in memory.
    void add_to(Changes& part, const std::string& path, const HostFile& host,
                std::optional<Change::Version> after) {
        Change change{.path = path, .after = std::move(after), .stamp = host.stamp()};
        if (change.after && &part == &work_) {
            Contents& bytes = upper_.entries.at(path).bytes;
            change.after->data =
                sys::name_of(path) == ".gitignore" ? std::string{bytes.view()} : bytes.take();
        }
        if (host.is_file_or_link()) {
            const auto& before = change.before.emplace(read_before(part, path, host));
            change.conflict = has_changed(change, before, host) && !common_.has_offered(path, host);
        } else if (change.after) {
            change.conflict =
                has_been_removed(path, NameKind::file) || (host.is_folder() && is_the_hosts_own_folder(path));
        }
        part.files.push_back(std::move(change));
    }

    Change::Version read_before(const Changes& part, const std::string& path, const HostFile& host) {
        const bool is_wanted = &part != &outside_.ignored && !is_git_object(path);
        auto before = host.version(is_wanted ? std::min(largest_read, bytes_left_) : 0);
        bytes_left_ -= std::min<std::uint64_t>(bytes_left_, before.data ? before.data->size() : 0);
        const std::uint64_t size = host.status ? host.status->st_size : 0;
        if (!before.data && &part == &work_ && sorting_ == Sorting::by_git && size <= bytes_left_to_hash_) {
            bytes_left_to_hash_ -= size;
            if (auto id = try_blob_id(host, outside_.id_size)) outside_.large_file_ids[path] = std::move(*id);
        }
        return before;
    }

    [[nodiscard]] std::optional<NameKind> common_kind(const std::string& path) const {
        const auto common = common_.find(path);
        return common ? std::optional{common->kind} : std::nullopt;
    }

    [[nodiscard]] bool is_recent(const HostFile& host) const {
        return host.status && sys::nanoseconds_of(host.status->st_ctim) > origin_.moment;
    }

    bool has_changed(const Change& change, const Change::Version& before, const HostFile& host) {
        if (const auto common = common_.find(change.path)) return !common->is_on_host(host);
        if (has_been_moved_here(sys::parent_of(change.path))) return true;
        std::tuple state{change.path, change.stamp, before.data ? std::hash<std::string>{}(*before.data) : 0};
        if (is_recent(host)) return !baseline_.unchanged_.contains(state);
        baseline_.unchanged_.insert(std::move(state));
        return false;
    }

    /// Whether this folder or a parent has been replaced by another. File times do not show that, since
    /// moving a folder leaves them as they were.
    [[nodiscard]] bool has_been_moved_here(const std::string& folder) const {
        const HostFile host{top_.get(), folder};
        const auto parent = sys::parent_of(folder);
        if (const auto inode = origin_.names.inode_of(folder)) {
            if (!host.status || host.status->st_ino != *inode) return true;
        } else if (folder != ".") {
            const auto kind = origin_.names.kind_of(folder);
            if (kind == NameKind::absent || kind == NameKind::file) return true;
            // The folder's inode is unknown, but a move would have changed both its ctime and its parent's.
            if (is_recent(host) && is_recent(HostFile{top_.get(), parent}) && !is_git_object(folder))
                return true;
        }
        return folder != "." && has_been_moved_here(parent);
    }

    /// For a path where the host now has nothing of this kind: whether it had one before, or has removed a
    /// parent folder.
    [[nodiscard]] bool has_been_removed(const std::string& path, NameKind kind) const {
        const auto parent = sys::parent_of(path);
        const HostFile around{top_.get(), parent};
        if (!around.is_folder() && has_been_removed(parent, NameKind::folder)) return true;
        if (is_git_object(parent)) return false;
        if (const auto common = common_kind(path)) return common == kind || common == NameKind::unknown;
        const auto was = origin_.names.kind_of(path);
        // If the folder was not listed, any change to it may have been that removal.
        return was == kind || (was == NameKind::unknown && around.is_folder() && is_recent(around));
    }

    /// The cell chose the path, and it has not been checked.
    void omit(const std::string& path, const std::string& reason) {
        const bool is_plain = path.size() <= bounds::name &&
                              std::cmp_less(std::ranges::count(path, '/'), bounds::depth + 1) &&
                              (is_in_git(path) || is_work_tree_path(path));
        (is_plain ? part_for(path, false, Side::cell) : work_).omitted[path] = reason;
    }

    Baseline& baseline_;
    const Baseline::Origin& origin_;
    CommonVersions& common_;
    Tree upper_;
    sys::Fd top_;
    Sorting sorting_;
    CellView cell_{top_.get(), upper_};
    IgnoreRules rules_{cell_};
    Changes work_;
    OutsideDiff outside_;
    std::set<std::string> fresh_;
    std::uint64_t bytes_left_ = most_read;
    std::uint64_t bytes_left_to_hash_ = most_hashed;
};

Changes Baseline::compare(Tree upper) {
    const std::lock_guard lock{mutex_};
    return Comparison{*this, std::move(upper), Comparison::Sorting::by_git}.take();
}

Changes Baseline::compare_all_files(Tree upper) {
    const std::lock_guard lock{mutex_};
    return Comparison{*this, std::move(upper), Comparison::Sorting::none}.take();
}

}  // namespace agentbox::overlay
