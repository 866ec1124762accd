#include "cell/files/unsent_changes.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include <agentbox/units.hpp>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"

namespace agentbox::cell {
namespace {

using Kind = protocol::Node::Kind;

/// The tracker hashes what has changed, and meanwhile init serves no program. So a live round judges a file
/// larger than this by its times alone.
constexpr std::uint64_t largest_hashed_live = mebibytes(64).bytes;

UpperVersion version_from(Kind kind, std::uint64_t inode, std::uint64_t size, std::int64_t changed) {
    if (kind == Kind::gone) return {kind};  // Whiteouts share an inode.
    if (kind == Kind::folder || kind == Kind::fresh_folder) return {Kind::folder, inode};
    return {kind, inode, size, changed};
}

}  // namespace

UpperVersion UpperVersion::of(const Listed& item) {
    return version_from(item.node.kind, item.inode, item.size, item.changed);
}

UpperVersion UpperVersion::of(const struct stat& status) {
    Kind kind = S_ISDIR(status.st_mode) ? Kind::folder : Kind::file;
    if (S_ISLNK(status.st_mode)) kind = Kind::link;
    if (S_ISCHR(status.st_mode)) kind = Kind::gone;
    return version_from(kind, status.st_ino, status.st_size, sys::nanoseconds_of(status.st_ctim));
}

/// Takes the listing's items, and returns the changed paths, each with the kind to send it as.
UnsentChanges::Kinds UnsentChanges::find_changes(Listing& listing, bool is_live) {
    Kinds changes;
    auto large_before = std::exchange(large_, {});
    const auto listed_before = std::exchange(listed_, {});
    std::set<std::string> unchanged;
    for (const Listed& item : listing.items) {
        const auto version = listed_[item.path] = UpperVersion::of(item);
        const auto large = large_before.extract(item.path);
        if (item.omitted || item.node.kind != Kind::file || item.size <= largest_hashed_live) {
            if (large)
                changes[item.path] = item.node.kind == Kind::folder ? Kind::fresh_folder : item.node.kind;
            continue;
        }
        const auto before = listed_before.find(item.path);
        const bool is_same = before != listed_before.end() && before->second == version;
        if (!is_live) {
            if (large && large.mapped() == std::pair{version, item.accessed}) unchanged.insert(item.path);
        } else if (large || !is_same) {
            large_[item.path] = is_same ? large.mapped() : std::pair{version, item.accessed};
            if (!is_same) changes[item.path] = Kind::file;
        }
    }
    std::erase_if(listing.items, [this](const Listed& item) { return large_.contains(item.path); });
    tracker_.keep_only_changes(listing);
    for (const Listed& item : std::exchange(listing.items, {})) {
        if (!large_.contains(item.path) && !unchanged.contains(item.path))
            changes.emplace(item.path, item.node.kind);
    }
    for (const auto& [path, version] : large_before) changes[path] = Kind::gone;

    for (const auto& [path, version] : std::exchange(from_host_, {})) {
        const auto found = listed_.find(path);
        const auto now = found == listed_.end() ? UpperVersion{Kind::gone} : found->second;
        if (now == version) {
            changes.erase(path);
        } else {
            const bool replaces = now.kind == Kind::folder && version.kind != Kind::gone;
            changes[path] = replaces ? Kind::fresh_folder : now.kind;
        }
    }
    return changes;
}

std::vector<std::string> UnsentChanges::keep_only_unsent(Listing& listing, bool is_live) {
    auto all = listing.items;
    auto changes = find_changes(listing, is_live);
    std::erase_if(held_, [this](const auto& each) { return !listed_.contains(each.first); });

    std::optional<std::string> replaced;  // The host removes all that it had in there.
    for (Listed& item : all) {
        if (replaced && !sys::is_within(item.path, *replaced)) replaced.reset();
        const auto change = changes.extract(item.path);
        if (!change && !replaced && !held_.contains(item.path)) continue;
        if (change) item.node.kind = change.mapped();
        if (!replaced && item.node.kind == Kind::fresh_folder) replaced = item.path;
        if (item.node.kind != Kind::file) release(item.path);
        listing.items.push_back(std::move(item));
    }
    std::vector<std::string> vanished;
    for (const auto& [path, kind] : changes) {
        listing.items.push_back({path, {Kind::gone}});
        vanished.push_back(path);
    }
    return vanished;
}

bool UnsentChanges::has_same_names(const Listing& listing) const {
    const auto is_listed = [this](const Listed& item) {
        const auto found = listed_.find(item.path);
        return found != listed_.end() && found->second.inode == UpperVersion::of(item).inode;
    };
    return listing.items.size() == listed_.size() && std::ranges::all_of(listing.items, is_listed);
}

bool UnsentChanges::holds_any_since(sys::Clock::time_point time) const {
    return std::ranges::any_of(held_, [&](const auto& each) { return each.second.since > time; });
}

std::optional<UpperVersion> UnsentChanges::version_at(const std::string& path) const {
    const sys::Fd entry = sys::try_open_beneath(upper_, path, O_PATH | O_NOFOLLOW, false);
    return entry ? std::optional{UpperVersion::of(sys::status_of(entry.get()))} : std::nullopt;
}

bool UnsentChanges::has_change_at(const std::string& path) const {
    const auto found = listed_.find(path);
    const auto listed = found == listed_.end() ? std::nullopt : std::optional{found->second};
    return held_.contains(path) || version_at(path) != listed;
}

void UnsentChanges::note_as_on_host(const std::string& path) {
    const auto version = version_at(path);
    from_host_[path] = version.value_or(UpperVersion{Kind::gone});
    listed_.erase(path);
    if (version) listed_[path] = *version;
    if (version && version->kind == Kind::folder) return;
    // A folder's whiteouts have gone with it.
    listed_.erase(listed_.lower_bound(path + '/'), listed_.lower_bound(path + static_cast<char>('/' + 1)));
}

void UnsentChanges::note_as_changed(const std::string& path) {
    from_host_[path] = listed_[path] = {Kind::file};  // No file has this version.
}

}  // namespace agentbox::cell
