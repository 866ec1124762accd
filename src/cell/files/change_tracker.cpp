#include "cell/files/change_tracker.hpp"

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>

#include <boost/container_hash/hash.hpp>

#include <agentbox/job.hpp>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "cell/files/deleted_files.hpp"
#include "cell/files/path_map.hpp"
#include "cell/files/shared_mappings.hpp"

namespace agentbox::cell {
namespace {

using Kind = protocol::Node::Kind;
using Reason = protocol::Omitted::Reason;

/// Hashes a file without changing its access time or reading its holes. Returns nothing if it cannot be read.
std::optional<std::size_t> try_hash_file(int top, const std::string& path) {
    constexpr int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY;
    sys::Fd file = sys::try_open_beneath(top, path, flags | O_NOATIME, false);
    if (!file) file = sys::try_open_beneath(top, path, flags, false);
    if (!file) return std::nullopt;
    const auto status = sys::status_of(file.get());
    if (!S_ISREG(status.st_mode)) return std::nullopt;

    constexpr off_t block = 65'536;
    std::array<char, block> buffer;  // NOLINT(*-member-init)
    const bool has_holes = status.st_blocks * 512 < status.st_size;
    std::size_t hash = 0;
    for (off_t offset = 0; offset < status.st_size; offset += block) {
        const off_t data = has_holes ? ::lseek(file.get(), offset, SEEK_DATA) : offset;
        if (data < 0 && errno == ENXIO) break;
        offset = std::max(offset, data - (data % block));
        const auto count = ::pread(file.get(), buffer.data(), buffer.size(), offset);
        if (count < 0) return std::nullopt;
        const std::string_view bytes{buffer.data(), static_cast<std::size_t>(count)};
        // Reading a hole through a mapping fills it, so zeros must hash as a hole does.
        if (bytes.empty() || (bytes[0] == '\0' && bytes.starts_with(bytes.substr(1)))) continue;
        boost::hash_combine(hash, offset);
        boost::hash_combine(hash, std::hash<std::string_view>{}(bytes));
    }
    return hash;
}

/// Overlayfs marks the files that it has copied to the upper layer.
bool was_copied_up(int upper, const std::string& path) {
    const sys::Fd file = sys::try_open_beneath(upper, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, false);
    return file && ::fgetxattr(file.get(), "user.overlay.origin", nullptr, 0) >= 0;
}

void insert_parents(std::set<std::string>& folders, const std::string& path) {
    for (auto folder = sys::parent_of(path); folder != "." && folders.insert(folder).second;)
        folder = sys::parent_of(folder);
}

}  // namespace

/// Finds the state of each item of one listing.
class ChangeTracker::StateReader {
public:
    explicit StateReader(const Listing& listing) : listing_{listing} {}

    FileState state_of(const Listed& item, const FileState* old) {
        FileState now{
            item.node.kind, item.omitted.has_value(), {item.inode, item.size, item.changed}, item.accessed};
        now.covers_lower = item.covers_lower() ||
                           (item.omitted == Reason::unreadable && old != nullptr && old->covers_lower);
        now.mode_and_time = {item.node.mode, item.node.modified};
        if (item.is_folder()) now.stamp = {item.inode, item.node.mode, 0};
        if (item.node.kind == Kind::gone) now.stamp = {};  // Whiteouts share an inode, whose time moves.
        if (!now.is_file() || item.size > listing_.most_bytes) return now;
        // Mapping a file moves its access time, where the mount keeps those.
        if (old != nullptr && !old->may_change_unseen && old->stamp == now.stamp &&
            old->accessed == now.accessed)
            return *old;
        // Look for mappings before hashing, so that one which ends meanwhile has already written all that it
        // will.
        now.may_change_unseen =
            std::max(item.changed, item.accessed) > recent_.count() || may_be_mapped(item);
        const auto [known, is_new] = hashes_.try_emplace({item.inode, item.size, item.changed});
        if (is_new) known->second = try_hash_file(listing_.top.get(), item.path);
        now.hash = known->second;
        return now;
    }

private:
    bool may_be_mapped(const Listed& item) {
        if (listing_.proc < 0) return true;
        if (!mappings_) mappings_.emplace(listing_.proc);
        return mappings_->may_include(sys::name_of(item.path), item.inode);
    }

    const Listing& listing_;
    std::chrono::nanoseconds recent_ = listing_.began.time_since_epoch() - coarsest_clock;
    std::optional<SharedMappings> mappings_;
    /// A cache, so that hard links to one file are read once.
    std::map<decltype(FileState::stamp), std::optional<std::size_t>> hashes_;
};

bool ChangeTracker::was_covered(std::string path) const {
    for (; path != "."; path = sys::parent_of(path)) {
        if (const auto state = states_.find(path); state != states_.end() && state->second.covers_lower)
            return true;
    }
    return false;
}

/// The new copies of lower files that still have their size, mode and time. Opening a file for writing makes
/// such a copy, and so does a failed move of its folder.
std::set<std::string> ChangeTracker::new_copies_of_lower(const Listing& listing) const {
    std::set<std::string> copies;
    if (!listing.lower) return copies;
    for (const Listed& item : listing.items) {
        if (item.omitted || item.node.kind != Kind::file || item.size > listing.most_bytes ||
            was_covered(item.path))
            continue;
        const auto lower = try_status_beneath(listing.lower, item.path);
        if (lower && lower->st_mode == (S_IFREG | mode_t{item.node.mode}) &&
            std::cmp_equal(lower->st_size, item.size) &&
            sys::nanoseconds_of(lower->st_mtim) == item.node.modified &&
            was_copied_up(listing.top.get(), item.path))
            copies.insert(item.path);
    }
    return copies;
}

/// A step does not report a file that has only been moved and moved back, or been given another name.
bool ChangeTracker::is_unchanged(const FileState& old, const FileState& now, const Listing& listing) {
    if (old.kind != now.kind || old.hash != now.hash) return false;
    if (old.stamp == now.stamp) return true;
    const auto& [inode, size, changed] = old.stamp;
    return !listing.is_complete && now.hash && inode == std::get<0>(now.stamp) &&
           size == std::get<1>(now.stamp) && old.mode_and_time == now.mode_and_time;
}

ChangeTracker::States ChangeTracker::take_states(const Listing& listing) {
    if (!listing.scope) {
        name_bytes_ = 0;
        return std::exchange(states_, {});
    }
    States taken;
    for (const auto& path : *listing.scope) move_subtree(states_, path, taken);
    for (const Listed& item : listing.items) taken.insert(states_.extract(item.path));
    for (const auto& [path, state] : taken) name_bytes_ -= path.size();
    return taken;
}

const ChangeTracker::FileState& ChangeTracker::remember(const std::string& path, const FileState& state) {
    name_bytes_ += path.size();
    return states_.emplace(path, state).first->second;
}

std::vector<std::string> ChangeTracker::keep_only_changes(Listing& listing) {
    StateReader reader{listing};
    auto deleted = deleted_from_lower(listing, [this](const std::string& path) { return was_covered(path); });
    const auto copies = new_copies_of_lower(listing);
    auto before = take_states(listing);
    std::vector<std::string> unsettled;
    std::set<std::string> wanted;
    std::set<std::string> unlisted;
    std::optional<std::string> replaced;  // All that is in a folder which has replaced another is new.
    for (Listed& item : listing.items) {
        if (replaced && !sys::is_within(item.path, *replaced)) replaced.reset();
        const auto found = before.extract(item.path);
        const FileState* old = found ? &found.mapped() : nullptr;
        const FileState& now = remember(item.path, reader.state_of(item, old));
        if (now.may_change_unseen) unsettled.push_back(item.path);
        const bool is_same = copies.contains(item.path)
                                 ? now.hash && now.hash == try_hash_file(listing.lower.get(), item.path)
                                 : old != nullptr && is_unchanged(*old, now, listing);
        if (old != nullptr && old->is_file() && (item.is_folder() || item.node.kind == Kind::gone))
            deleted.insert(item.path);
        if (item.path == "." || item.omitted == Reason::unreadable) unlisted.insert(item.path);
        if (is_same && item.path != "." && !replaced) {
            if (item.is_folder()) item.node.kind = Kind::folder;  // What it replaced has been reported.
            continue;
        }
        if (item.is_folder() && old != nullptr && old->is_file()) item.node.kind = Kind::fresh_folder;
        if (item.is_folder() && old != nullptr &&
            (old->kind == Kind::gone || (old->kind == now.kind && std::get<0>(old->stamp) == item.inode)))
            item.node.kind = Kind::folder;
        if (!replaced && listing.is_complete && item.node.kind == Kind::fresh_folder) replaced = item.path;
        wanted.insert(item.path);
        insert_parents(wanted, item.path);
    }
    std::erase_if(listing.items, [&](const Listed& item) { return !wanted.contains(item.path); });

    const auto was_looked_for = [&](std::string path) {
        for (; path != "."; path = sys::parent_of(path)) {
            if (unlisted.contains(path)) return false;
        }
        return !unlisted.contains(".");
    };
    for (const auto& [path, old] : before) {
        if (!was_looked_for(path) ||
            (old.is_file() && !listing.is_complete && listing.items.size() >= bounds::files)) {
            remember(path, old);  // A later step will report it.
        } else if (old.is_file() || (listing.is_complete && !old.is_omitted && old.kind != Kind::gone)) {
            listing.items.push_back({path, {Kind::gone}});
            deleted.insert(path);
        }
    }
    if (!listing.is_complete) mark_deleted(listing, std::move(deleted));
    return unsettled;
}

}  // namespace agentbox::cell
