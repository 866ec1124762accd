#include "changes/baseline.hpp"

#include <algorithm>
#include <ctime>
#include <thread>

#include <agentbox/job.hpp>

#include "changes/host_file.hpp"
#include "protocol/layout.hpp"
#include "sys/check.hpp"
#include "sys/file.hpp"
#include "sys/path.hpp"
#include "sys/text.hpp"

namespace agentbox {
namespace changes {
namespace {

using Kind = protocol::Node::Kind;

constexpr std::uint64_t largest_read = mebibytes(4).bytes;
constexpr std::uint64_t most_read = mebibytes(128).bytes;

std::int64_t read_clock(clockid_t clock) {
    timespec time{};
    sys::check(::clock_gettime(clock, &time), "read the clock");
    return sys::nanoseconds_of(time);
}

/// Files get their times from the coarse clock. Once that has passed this moment, every change has a later
/// time.
std::int64_t sharp_moment() {
    const auto moment = read_clock(CLOCK_REALTIME);
    for (int tries = 0; tries < 100 && read_clock(CLOCK_REALTIME_COARSE) <= moment; ++tries)
        std::this_thread::sleep_for(std::chrono::microseconds{250});
    return moment;
}

auto identity_of(const std::string& path, const std::string& bytes) {
    return std::tuple{path, bytes.size(), std::hash<std::string>{}(bytes)};
}

}  // namespace

class Comparison {
public:
    Comparison(Baseline& baseline, Tree& upper)
        : baseline_{baseline},
          origin_{*baseline.origin_},
          upper_{upper},
          top_{open_folder(origin_.folder)},
          found_{.folder = origin_.folder, .omitted = upper.omitted, .applied_names = baseline.applied_} {}

    Changes take() {
        for (auto& [path, entry] : upper_.entries) compare(path, entry);
        std::ranges::sort(found_.files, {}, &Change::path);
        std::ranges::sort(found_.folders_deleted);
        return std::move(found_);
    }

private:
    void compare(const std::string& path, Tree::Entry& entry) {
        const HostFile host{top_.get(), path};
        const auto kind = entry.node.kind;
        const bool is_folder = kind == Kind::folder || kind == Kind::fresh_folder;
        if (host.is_in_a_mount) return omit(path, "the host has a mount there");
        if (host.status && origin_.hiding.covers(path))
            return omit(path, "the host has a hidden file of that name");
        if (host.status && !host.is_folder() && !host.is_file_or_link())
            return omit(path, "the host's is not a regular file");
        // What is under a folder that has been replaced is all new, and is not marked as such again.
        if (kind == Kind::fresh_folder || (is_folder && fresh_.contains(sys::parent_of(path))))
            fresh_.insert(path);

        if (host.is_folder() && (!is_folder || fresh_.contains(path))) delete_inside(path, 1);
        if (host.is_folder() && !is_folder) delete_folder(path);
        if (is_folder) compare_folder(path, host, entry.node.mode & 0777U);
        if (is_folder || kind == Kind::gone) return add(path, host, std::nullopt);

        Change::Version after{std::move(entry.bytes), entry.node.mode & 0777U, kind == Kind::link};
        if (!host.is(after)) add(path, host, std::move(after));
    }

    void compare_folder(const std::string& path, const HostFile& host, std::uint32_t mode) {
        if (host.is_folder()) {
            if (host.narrower_folder_mode(mode) && !has_been_moved_here(path))
                found_.folder_modes[path] = mode;
        } else if (!has_been_removed(path, NameKind::folder)) {
            found_.folders_added.push_back(path);
            found_.folder_modes[path] = mode;
        }
    }

    /// One that the host has put there since is not the cell's to delete.
    void delete_folder(const std::string& path) {
        if (!has_been_moved_here(path) || baseline_.applied_->find(path) == NameKind::folder)
            found_.folders_deleted.push_back(path);
    }

    void delete_inside(const std::string& folder, std::size_t depth) {
        const sys::Fd opened = sys::try_open_beneath(top_.get(), folder, O_RDONLY | O_DIRECTORY, false);
        if (!opened || depth > bounds::depth) return omit(folder, "what is in it cannot be listed");
        for (const auto& name : sys::list_folder(opened.get())) {
            const auto path = sys::join(folder, name);
            if (upper_.entries.contains(path) || upper_.omitted.contains(path) || origin_.hiding.covers(path))
                continue;
            if (upper_.omitted.contains("."))
                return omit(folder, "too many files");  // They may have been made again.
            const HostFile host{opened.get(), name};
            if (!sys::is_utf8(name)) {
                omit(sys::to_valid_utf8(path), "its name is not UTF-8");
            } else if (host.is_folder()) {
                delete_inside(path, depth + 1);
                delete_folder(path);
            } else {
                add(path, host, std::nullopt);
            }
        }
    }

    void add(const std::string& path, const HostFile& host, std::optional<Change::Version> after) {
        Change change{.path = path, .after = std::move(after), .stamp = host.stamp()};
        if (host.status && host.is_file_or_link()) {
            const auto& before = change.before.emplace(host.version(std::min(largest_read, room_)));
            room_ -= std::min<std::uint64_t>(room_, before.data ? before.data->size() : 0);
            change.conflict = has_changed(change, before, host) && !was_offered(change, host);
        } else if (change.after) {
            change.conflict = has_been_removed(path, NameKind::file);
        }
        if (baseline_.marked_conflicts_.contains({path, change.stamp})) change.conflict = true;
        if (change.after && change.after->data)
            baseline_.offered_.insert(identity_of(path, *change.after->data));
        if (change.before || change.after) found_.files.push_back(std::move(change));
    }

    [[nodiscard]] bool is_recent(const HostFile& host) const {
        return host.status && sys::nanoseconds_of(host.status->st_ctim) > origin_.moment;
    }

    bool has_changed(const Change& change, const Change::Version& before, const HostFile& host) {
        if (has_been_moved_here(sys::parent_of(change.path))) return true;
        std::tuple state{change.path, change.stamp, before.data ? std::hash<std::string>{}(*before.data) : 0};
        if (is_recent(host)) return !baseline_.unchanged_.contains(state);
        baseline_.unchanged_.insert(std::move(state));
        return false;
    }

    /// Whether the host's file is one that this cell wrote, and that was then applied.
    [[nodiscard]] bool was_offered(const Change& change, const HostFile& host) const {
        const std::size_t size = host.status ? host.status->st_size : 0;
        const auto alike = baseline_.offered_.lower_bound({change.path, size, 0});
        if (alike == baseline_.offered_.end() || std::get<0>(*alike) != change.path ||
            std::get<1>(*alike) != size)
            return false;
        const auto data = host.version(size).data;
        return data && baseline_.offered_.contains(identity_of(change.path, *data));
    }

    /// Whether this folder, or one around it, is not the one that was there. Moving a folder leaves the times
    /// of the files in it as they were.
    [[nodiscard]] bool has_been_moved_here(const std::string& folder) const {
        const HostFile host{top_.get(), folder};
        const auto parent = sys::parent_of(folder);
        if (const auto inode = origin_.names.inode_of(folder)) {
            if (!host.status || host.status->st_ino != *inode) return true;
        } else if (folder != ".") {
            const auto kind = origin_.names.kind_of(folder);
            if (kind == NameKind::absent || kind == NameKind::file) return true;
            // It was not listed, and a move would have changed both.
            if (is_recent(host) && is_recent(HostFile{top_.get(), parent}) && !is_git_object(folder))
                return true;
        }
        return folder != "." && has_been_moved_here(parent);
    }

    /// For a path at which the host has nothing of this kind: whether it had, or has lost a folder around it.
    [[nodiscard]] bool has_been_removed(const std::string& path, NameKind kind) const {
        const auto parent = sys::parent_of(path);
        const HostFile around{top_.get(), parent};
        if (!around.is_folder() && has_been_removed(parent, NameKind::folder)) return true;
        if (is_git_object(parent)) return false;
        const auto was = baseline_.applied_->find(path).value_or(origin_.names.kind_of(path));
        // Where the names are not known, any change to the folder may have been that.
        return was == kind || (was == NameKind::unknown && around.is_folder() && is_recent(around));
    }

    void omit(const std::string& path, const char* reason) { found_.omitted[path] = reason; }

    Baseline& baseline_;
    const Baseline::Origin& origin_;
    Tree& upper_;
    sys::Fd top_;
    Changes found_;
    std::set<std::string> fresh_;
    std::uint64_t room_ = most_read;
};

void AppliedNames::set(const std::string& path, NameKind kind) {
    const std::lock_guard lock{mutex_};
    kinds_[path] = kind;
}

std::optional<NameKind> AppliedNames::find(const std::string& path) const {
    const std::lock_guard lock{mutex_};
    const auto found = kinds_.find(path);
    return found == kinds_.end() ? std::nullopt : std::optional{found->second};
}

std::shared_ptr<AppliedNames> AppliedNames::copy() const {
    auto other = std::make_shared<AppliedNames>();
    const std::lock_guard lock{mutex_};
    other->kinds_ = kinds_;
    return other;
}

Baseline::Baseline(std::string folder, const std::vector<std::string>& hide, std::optional<ByteSize> disk) {
    const auto moment = sharp_moment();
    const sys::Fd top = open_folder(folder);
    protocol::Hiding hiding{hide};
    OriginalNames names{top.get(), hiding};
    // Git needs as much room again to write an index, and the program needs the rest.
    const auto room = disk ? disk->bytes / 4 : protocol::unlimited;
    auto tracked = hide.empty() ? HiddenTrackedFiles{} : HiddenTrackedFiles{top.get(), names, hiding, room};
    origin_ = std::make_shared<Origin>(
        Origin{std::move(folder), std::move(hiding), moment, std::move(names), std::move(tracked)});
}

std::shared_ptr<Baseline> Baseline::branch() {
    std::shared_ptr<Baseline> other{new Baseline{origin_}};
    const std::lock_guard lock{mutex_};
    other->applied_ = applied_->copy();
    other->offered_ = offered_;
    other->unchanged_ = unchanged_;
    other->marked_conflicts_ = marked_conflicts_;
    other->named_as_deleted_ = named_as_deleted_;
    return other;
}

std::map<std::string, Tree::Entry> Baseline::first_files() const {
    std::map<std::string, Tree::Entry> files;
    for (auto& [path, entry] : origin_->tracked.marked_indexes())
        files.emplace(sys::join(layout::workspace, path), std::move(entry));
    return files;
}

Changes Baseline::compare(Tree upper) {
    origin_->tracked.unmark(upper);
    const std::lock_guard lock{mutex_};
    return Comparison{*this, upper}.take();
}

void Baseline::mark_as_conflict(const Change& change) {
    const std::lock_guard lock{mutex_};
    // What this session itself has applied is no change of the host's.
    if (!applied_->find(change.path)) marked_conflicts_.emplace(change.path, change.stamp);
}

void Baseline::add_files_in(int top, const std::string& folder, std::size_t depth, Result& result) {
    const sys::Fd opened = sys::try_open_beneath(top, folder, O_RDONLY | O_DIRECTORY, false);
    if (!opened || depth > bounds::depth) return;
    for (const auto& name : sys::list_folder(opened.get())) {
        const auto path = sys::join(folder, name);
        if (origin_->hiding.covers(path)) continue;
        if (HostFile{opened.get(), name}.is_folder()) {
            add_files_in(top, path, depth + 1, result);
        } else if (!result.files.contains(path) && !result.files_omitted.contains(path) &&
                   named_as_deleted_.insert(path).second) {
            result.files_deleted.push_back(sys::to_valid_utf8(path));
        }
    }
}

void Baseline::name_deleted_files(Result& result) {
    if (result.files.empty() && result.files_deleted.empty()) return;
    // If the host's folder has gone, the step's result is still worth having.
    const sys::Fd top{::open(origin_->folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)};
    const std::lock_guard lock{mutex_};
    std::vector<std::string> replaced;
    for (auto& name : std::exchange(result.files_deleted, {})) {
        const bool is_folder = HostFile{top.get(), name}.is_folder();
        if (!is_folder) named_as_deleted_.insert(name);
        (is_folder ? replaced : result.files_deleted).push_back(std::move(name));
    }
    for (const auto& [name, bytes] : result.files) {
        named_as_deleted_.erase(name);
        if (origin_->names.kind_of(name) == NameKind::folder) replaced.push_back(name);
    }
    for (const auto& folder : replaced) add_files_in(top.get(), folder, 1, result);
    std::ranges::sort(result.files_deleted);
}

}  // namespace changes

std::string_view to_string(Change::Kind kind) {
    if (kind == Change::Kind::added) return "added";
    return kind == Change::Kind::modified ? "modified" : "deleted";
}

}  // namespace agentbox
