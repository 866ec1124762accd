// Finds a cell's changes, and which of them conflict with the host's.

#include <algorithm>

#include <agentbox/job.hpp>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/baseline.hpp"
#include "features/overlay/host_file.hpp"

namespace agentbox::overlay {

class Comparison {
public:
    Comparison(Baseline& baseline, Tree upper)
        : baseline_{baseline},
          origin_{*baseline.origin_},
          common_{*baseline.common_},
          upper_{std::move(upper)},
          top_{baseline.has_moved() ? sys::duplicate(baseline.first_top_.get())
                                    : open_folder(origin_.folder)},
          found_{.folder = origin_.folder, .common_versions = baseline.common_} {}

    Changes take() {
        auto vanished = common_.existing_paths();
        std::erase_if(vanished, [&](const auto& path) { return upper_.entries.contains(path); });
        baseline_.take_out_first_files(upper_);
        found_.omitted = upper_.omitted;
        for (auto& [path, entry] : upper_.entries) compare(path, entry);
        for (const auto& path : vanished) delete_vanished(path);
        add_needed_git_objects();
        std::ranges::sort(found_.files, {}, &Change::path);
        std::ranges::sort(found_.folders_deleted);
        return std::move(found_);
    }

private:
    using Kind = protocol::Node::Kind;

    static constexpr const char* hidden_on_host = "the host has a hidden file of that name";
    static constexpr std::uint64_t largest_read = mebibytes(4).bytes;
    static constexpr std::uint64_t most_read = mebibytes(128).bytes;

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
        if (kind != Kind::gone) after = {std::move(entry.bytes), entry.node.mode & 0777U, kind == Kind::link};
        const auto version = Fingerprint::of(after);
        const auto common = common_.find(path);
        if (common == version) return compare_applied(path, host, entry.node, std::move(after));
        if (is_hidden(path, host)) return omit(path, hidden_on_host);
        if (after ? host.is(*after) : !host.status) {
            // A file that both sides have deleted may be back on the host soon, as after `git checkout`.
            if (after || common) common_.set(path, version);
            return note_time_if_rewritten(path, host, entry.node);
        }
        if (host.is_folder()) {
            delete_inside(path, 1);
            delete_folder(path);
        }
        add(path, host, std::move(after));
        if (kind != Kind::gone) common_.offer(path, version);
        if (kind == Kind::file && entry.node.modified) found_.file_times[path] = *entry.node.modified;
    }

    /// Whether the host's file is hidden from the cell. One that the cell itself made and applied is not,
    /// until the host changes it.
    [[nodiscard]] bool is_hidden(const std::string& path, const HostFile& host) const {
        if (!host.status || !origin_.hiding.covers(path)) return false;
        const auto common = common_.find(path);
        return !common || (host.is_folder() ? common->kind != NameKind::folder : !common->is_on_host(host));
    }

    /// Handles a file that is unchanged since it was applied. If the host has deleted it, it stays deleted,
    /// unless the cell has written it again.
    void compare_applied(const std::string& path, const HostFile& host, const protocol::Node& node,
                         std::optional<Change::Version> after) {
        if (host.status || node.kind != Kind::file) {
            if (!is_hidden(path, host)) note_time_if_rewritten(path, host, node);
        } else if (is_git_object(sys::parent_of(path))) {
            removed_git_objects_.push_back({.path = path, .after = std::move(after)});
        } else if (const auto applied = common_.applied_time(path); applied && applied != node.modified) {
            add(path, host, std::move(after));
        }
    }

    /// The host may have pruned objects that the cell's new commit or branch refers to.
    void add_needed_git_objects() {
        const auto git_folder_of = [](const std::string& path) {
            return path.substr(0, ("/" + path).rfind("/.git/") + std::string_view{".git"}.size());
        };
        std::set<std::string> changed;
        for (const auto& change : found_.files) {
            if (("/" + change.path).find("/.git/") != std::string::npos)
                changed.insert(git_folder_of(change.path));
        }
        for (auto& object : removed_git_objects_) {
            if (changed.contains(git_folder_of(object.path))) found_.files.push_back(std::move(object));
        }
    }

    /// A source that was edited and put back is no change, but is newer than what was built meanwhile.
    void note_time_if_rewritten(const std::string& path, const HostFile& host, const protocol::Node& node) {
        if (node.kind == Kind::file && node.modified && host.status &&
            *node.modified != sys::nanoseconds_of(host.status->st_mtim) &&
            node.modified != common_.applied_time(path))
            found_.file_times[path] = *node.modified;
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
                found_.folder_modes[path] = mode;
        } else if (!has_been_removed(path, NameKind::folder)) {
            found_.folders_added.push_back(path);
            found_.folder_modes[path] = mode;
        }
        if (common_kind(path) != NameKind::folder) add(path, host, std::nullopt);
    }

    /// Whether the host has made this folder since the overlay began.
    [[nodiscard]] bool is_the_hosts_own_folder(const std::string& path) const {
        const auto kind = common_kind(path);
        return kind ? kind != NameKind::folder : has_been_moved_here(path);
    }

    void delete_folder(const std::string& path) {
        if (!is_the_hosts_own_folder(path)) found_.folders_deleted.push_back(path);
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
        Change change{.path = path, .after = std::move(after), .stamp = host.stamp()};
        if (host.is_file_or_link()) {
            const auto& before = change.before.emplace(host.version(std::min(largest_read, bytes_left_)));
            bytes_left_ -= std::min<std::uint64_t>(bytes_left_, before.data ? before.data->size() : 0);
            change.conflict = has_changed(change, before, host) && !common_.has_offered(path, host);
        } else if (change.after) {
            change.conflict =
                has_been_removed(path, NameKind::file) || (host.is_folder() && is_the_hosts_own_folder(path));
        }
        if (change.before || change.after) found_.files.push_back(std::move(change));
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

    void omit(const std::string& path, const char* reason) { found_.omitted[path] = reason; }

    Baseline& baseline_;
    const Baseline::Origin& origin_;
    CommonVersions& common_;
    Tree upper_;
    sys::Fd top_;
    Changes found_;
    std::set<std::string> fresh_;
    std::vector<Change> removed_git_objects_;
    std::uint64_t bytes_left_ = most_read;
};

Changes Baseline::compare(Tree upper) {
    const std::lock_guard lock{mutex_};
    return Comparison{*this, std::move(upper)}.take();
}

}  // namespace agentbox::overlay
