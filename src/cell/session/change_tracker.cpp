#include "cell/session/change_tracker.hpp"

#include <algorithm>
#include <set>

#include <agentbox/job.hpp>

#include "base/sys/path.hpp"
#include "cell/session/file_contents.hpp"

namespace agentbox::cell::session {
namespace {

using Kind = protocol::Node::Kind;
using Reason = protocol::Omitted::Reason;

constexpr auto coarsest_clock = std::chrono::milliseconds{20};

bool is_folder(const Listed& item) {
    return !item.omitted && (item.node.kind == Kind::folder || item.node.kind == Kind::fresh_folder);
}

void insert_parents(std::set<std::string>& folders, const std::string& path) {
    for (auto folder = sys::parent_of(path); folder != "." && folders.insert(folder).second;)
        folder = sys::parent_of(folder);
}

}  // namespace

/// Finds the state of each item of one listing.
class ChangeTracker::Examiner {
public:
    explicit Examiner(const Listing& listing) : listing_{listing} {}

    Seen examine(const Listed& item, const Seen* old) {
        Seen now{
            item.node.kind, item.omitted.has_value(), {item.inode, item.size, item.changed}, item.accessed};
        if (is_folder(item)) now.stamp = {item.inode, item.node.mode, 0};
        if (item.node.kind == Kind::gone) now.stamp = {};  // Whiteouts share an inode, whose time moves.
        if (!now.is_file() || item.size > listing_.most_bytes) return now;
        // Mapping a file moves its access time, where the mount keeps those.
        if (old != nullptr && !old->may_change_unseen && old->stamp == now.stamp &&
            old->accessed == now.accessed)
            return *old;
        // Mappings are looked for first, so that one which ends meanwhile has written all that it will.
        now.may_change_unseen =
            std::max(item.changed, item.accessed) > lately_.count() || may_be_mapped(item);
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
    std::chrono::nanoseconds lately_ = listing_.began.time_since_epoch() - coarsest_clock;
    std::optional<SharedMappings> mappings_;
    std::map<decltype(Seen::stamp), std::optional<std::size_t>> hashes_;  ///< So hard links are read once.
};

void ChangeTracker::sift(Listing& listing) {
    Examiner examiner{listing};
    auto before = std::exchange(seen_, {});
    std::set<std::string> wanted;
    std::set<std::string> unlisted;
    for (Listed& item : listing.items) {
        const auto found = before.extract(item.path);
        const Seen* old = found ? &found.mapped() : nullptr;
        const Seen& now = seen_.emplace(item.path, examiner.examine(item, old)).first->second;
        const bool is_same =
            old != nullptr && old->kind == now.kind && old->stamp == now.stamp && old->hash == now.hash;
        if (item.path == "." || item.omitted == Reason::unreadable) unlisted.insert(item.path);
        if (is_same && item.path != ".") {
            if (is_folder(item)) item.node.kind = Kind::folder;  // What it replaced has been reported.
            continue;
        }
        if (is_folder(item) && old != nullptr && old->is_file()) item.node.kind = Kind::fresh_folder;
        if (is_folder(item) && old != nullptr &&
            (old->kind == Kind::gone || (old->kind == now.kind && std::get<0>(old->stamp) == item.inode)))
            item.node.kind = Kind::folder;
        wanted.insert(item.path);
        insert_parents(wanted, item.path);
    }
    std::erase_if(listing.items, [&](const Listed& item) { return !wanted.contains(item.path); });

    const auto was_looked_for = [&](std::string path) {
        if (listing.scope && (listing.scope->empty() || !sys::is_within(path, *listing.scope))) return false;
        for (; path != "."; path = sys::parent_of(path)) {
            if (unlisted.contains(path)) return false;
        }
        return !unlisted.contains(".");
    };
    for (const auto& [path, old] : before) {
        if (!was_looked_for(path) || (old.is_file() && listing.items.size() >= bounds::files)) {
            seen_.emplace(path, old);  // A later step will tell.
        } else if (old.is_file()) {
            listing.items.push_back({path, {Kind::gone}});
        }
    }
}

}  // namespace agentbox::cell::session
