#include "cell/files/workspace_changes.hpp"

#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/protocol/overlay_bounds.hpp"
#include "base/sys/path.hpp"
#include "cell/files/open_names.hpp"
#include "cell/files/shared_mappings.hpp"

namespace agentbox::cell {
namespace {

/// Fewer are listed in about a millisecond, which is not worth one of the host user's inotify instances.
constexpr std::size_t fewest_paths_to_watch = 1000;

constexpr int listings_between_retries = 200;

/// Looking at this many files again costs about as much as asking /proc whether they are still open.
constexpr std::size_t most_needless_revisits = 16;

/// Whether inotify, /proc and the program's filter together show every change.
bool can_be_watched(const CellContext& cell, const Listing& listing, const std::string& place) {
    const auto holds_place = [&](const std::string& mount) { return sys::is_within(place, mount); };
    const bool is_edited_by_host = std::ranges::any_of(cell.view.read_only, holds_place) ||
                                   std::ranges::any_of(cell.handles.mounts.writes, holds_place, &Overlay::at);
    const bool sees_links = cell.plan.has_listener() &&
                            cell.plan.find_notified(SYS_linkat, std::array<std::uint64_t, 6>{}) != nullptr;
    return listing.top && listing.proc >= 0 && sees_links && (listing.is_upper || !is_edited_by_host);
}

/// The paths that one step's listing leaves out, and another's may not.
std::set<std::string> paths_left_out(const protocol::Start& start,
                                     const std::multiset<std::string>& excluded) {
    std::set<std::string> paths;
    if (!start.skip.empty()) paths.insert(start.skip.substr(0, start.skip.find('/')));
    const auto top = sys::join(start.collect, "");
    for (const auto& path : excluded) {
        if (path.starts_with(top)) paths.insert(path.substr(top.size()));
    }
    return paths;
}

/// Its other name may be anywhere. Or it is something that has no watch, such as a folder that is left out.
bool changes_without_events(const Listed& item) {
    if (item.is_folder() || item.node.kind == protocol::Node::Kind::gone) return false;
    return item.links > 1 || (item.omitted && item.omitted != protocol::Omitted::Reason::link);
}

/// If so, some paths or deletions may have been left for a later step.
bool has_reached_bounds(const std::vector<Listed>& items) {
    return items.size() >= bounds::files ||
           (!items.empty() && items.back().omitted == protocol::Omitted::Reason::too_many);
}

}  // namespace

Listing WorkspaceChanges::take(const protocol::Start& start, const std::multiset<std::string>& excluded) {
    Listing listing = open_listing(cell_, start, OtherProcesses::alive);
    // A file that is too large to return must still be named when it changes.
    listing.most_bytes = std::max(listing.most_bytes, cell_.plan.limits.disk.value_or(protocol::unlimited));
    // A file operation has a scope of its own, and leaves the events for the next step.
    if (!listing.scope) start_or_stop_watching(listing, start.collect);
    if (watches_ && !listing.scope) {
        list_watched(listing, start, excluded);
    } else {
        fill_listing(listing, cell_, start, excluded, OtherProcesses::alive);
        tracker_.keep_only_changes(listing);
        if (to_revisit_ && listing.scope) to_revisit_->insert(listing.scope->begin(), listing.scope->end());
        if (to_revisit_ && to_revisit_->size() > tracker_.size()) to_revisit_.reset();
    }
    return listing;
}

void WorkspaceChanges::start_or_stop_watching(const Listing& listing, const std::string& place) {
    const std::size_t fewest = watches_ ? fewest_paths_to_watch / 2 : fewest_paths_to_watch;
    const bool is_wanted =
        tracker_.size() >= fewest && tracker_.size() < bounds::files && can_be_watched(cell_, listing, place);
    if (watches_ && (!is_wanted || !watches_->is_for(listing))) watches_.reset();
    if (listings_until_retry_ > 0) {
        --listings_until_retry_;
    } else if (is_wanted && !watches_) {
        watches_ = std::make_unique<FolderWatches>(listing, place);
    }
}

void WorkspaceChanges::list_watched(Listing& listing, const protocol::Start& start,
                                    const std::multiset<std::string>& excluded) {
    const auto fill = [&] {
        fill_listing(listing, cell_, start, excluded, OtherProcesses::alive,
                     [this](int folder, const std::string& path) { watches_->watch(folder, path); });
    };
    // This decides which files have hashes.
    if (std::exchange(most_bytes_, listing.most_bytes) != listing.most_bytes) to_revisit_.reset();
    listing.scope = take_scope(start, excluded);
    if (listing.scope) fill();
    if (listing.scope && may_pass_bounds(listing)) listing.scope.reset();
    // A file that is open by a removed name may be written and closed during the listing, with no event.
    const bool knows_open_files = listing.scope || try_list_open_names(listing.proc);
    if (!listing.scope) fill();
    watches_->remove_unconfirmed();

    const auto listed = listing.items;
    const auto unsettled = tracker_.keep_only_changes(listing);
    const std::size_t unwatchable = std::ranges::count_if(listed, changes_without_events);
    if (watches_->has_failed() || unwatchable > tracker_.size() / 2) {
        watches_.reset();  // At once, since others may be waiting for its allowance.
        listings_until_retry_ = listings_between_retries;
    } else if (knows_open_files && !has_reached_bounds(listed) && !has_reached_bounds(listing.items)) {
        Paths paths = paths_left_out(start, excluded);
        paths.insert(unsettled.begin(), unsettled.end());
        paths.insert(listing.unseen.begin(), listing.unseen.end());
        to_revisit_ = paths_to_revisit(listed, std::move(paths), listing.proc);
    }
}

/// Returns nothing if everything must be listed.
std::optional<WorkspaceChanges::Paths> WorkspaceChanges::take_scope(
    const protocol::Start& start, const std::multiset<std::string>& excluded) {
    const bool has_new_links = cell_.link_calls->take();
    auto touched = watches_->take_touched();
    auto scope = std::exchange(to_revisit_, std::nullopt);
    if (has_new_links || !touched || !scope) return std::nullopt;
    scope->merge(*touched);
    scope->merge(paths_left_out(start, excluded));
    if (scope->size() > tracker_.size() / 2) return std::nullopt;  // It would save nothing.
    return scope;
}

/// Only a listing of everything shows where the bounds cut it off.
bool WorkspaceChanges::may_pass_bounds(const Listing& listing) const {
    const auto most = protocol::listing_bounds(protocol::CollectMode::changed);
    std::size_t name_bytes = tracker_.name_bytes();
    for (const Listed& item : listing.items) name_bytes += item.path.size();
    return has_reached_bounds(listing.items) || tracker_.size() + listing.items.size() >= most.files ||
           name_bytes > most.name_bytes;
}

/// Adds to `paths` the listed ones that may change with no further event. Any file that is open may do so,
/// through a mapping. Returns nothing if they cannot be told.
std::optional<WorkspaceChanges::Paths> WorkspaceChanges::paths_to_revisit(const std::vector<Listed>& listed,
                                                                          Paths paths, int proc) {
    std::vector<const Listed*> perhaps_open;
    for (const Listed& item : listed) {
        if (changes_without_events(item)) paths.insert(item.path);
        if (!item.omitted && item.node.kind == protocol::Node::Kind::file && !paths.contains(item.path))
            perhaps_open.push_back(&item);
    }
    open_files_ = std::min(open_files_, perhaps_open.size());
    if (perhaps_open.size() > open_files_ + most_needless_revisits) {
        // Descriptors come first, since a program may map a file and then close it.
        const auto names = try_list_open_names(proc);
        if (!names) return std::nullopt;
        const SharedMappings mappings{proc};
        std::erase_if(perhaps_open, [&](const Listed* file) {
            const auto name = sys::name_of(file->path);
            return !names->contains(name) && !mappings.may_include(name, file->inode);
        });
        open_files_ = perhaps_open.size();
    }
    for (const Listed* file : perhaps_open) paths.insert(file->path);
    return paths;
}

}  // namespace agentbox::cell
