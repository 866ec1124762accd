#include "cell/files/deleted_files.hpp"

#include <algorithm>

#include "base/protocol/overlay_bounds.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::cell {
namespace {

struct LowerWalk {
    const Listing& listing;
    const WasCovered& was_covered;
    std::set<std::string> deleted{};

    /// It passes over the names that a result cannot hold.
    void visit(const std::string& path, std::size_t depth) {
        if (deleted.size() > bounds::files || depth > bounds::depth || path.size() > bounds::name ||
            was_covered(path) || !sys::is_utf8(path))
            return;
        const auto lower = try_status_beneath(listing.lower, path);
        if (!lower) return;
        if (!S_ISDIR(lower->st_mode)) {
            const auto upper = try_status_beneath(listing.top, path);
            if (upper ? S_ISDIR(upper->st_mode) || is_whiteout(*upper) : errno != EACCES)
                deleted.insert(path);
        } else if (const sys::Fd folder =
                       sys::try_open_beneath(listing.lower.get(), path, O_RDONLY | O_DIRECTORY, false)) {
            for (const auto& name : sys::list_folder(folder.get())) visit(sys::join(path, name), depth + 1);
        }
    }
};

}  // namespace

std::set<std::string> deleted_from_lower(const Listing& listing, const WasCovered& was_covered) {
    if (!listing.lower) return {};
    LowerWalk walk{listing, was_covered};
    const Listed* outermost = nullptr;
    for (const Listed& item : listing.items) {
        if (!item.covers_lower() || (outermost != nullptr && sys::is_within(item.path, outermost->path)))
            continue;
        outermost = &item;
        walk.visit(item.path, std::ranges::count(item.path, '/') + 1);
    }
    return std::move(walk.deleted);
}

void mark_deleted(Listing& listing, std::set<std::string> deleted) {
    using Kind = protocol::Node::Kind;
    auto& items = listing.items;
    // A whiteout that is one of `deleted` is added again below.
    std::erase_if(items, [](const Listed& item) { return item.node.kind == Kind::gone; });
    std::size_t name_bytes = 0;
    for (Listed& item : items) {
        const bool was_a_file = deleted.erase(item.path) > 0;
        if (item.is_folder()) item.node.kind = was_a_file ? Kind::fresh_folder : Kind::folder;
        name_bytes += item.path.size();
    }

    const auto most = protocol::listing_bounds(protocol::CollectMode::changed);
    const bool was_cut = !items.empty() && items.back().omitted == protocol::Omitted::Reason::too_many;
    if (was_cut) items.pop_back();
    auto next = deleted.begin();
    for (; next != deleted.end() && items.size() < most.files; ++next) {
        name_bytes += next->size();
        if (name_bytes > most.name_bytes) break;
        items.push_back({*next, {Kind::gone}});
    }
    if (was_cut || next != deleted.end())
        items.push_back({.path = ".", .omitted = protocol::Omitted::Reason::too_many});
}

}  // namespace agentbox::cell
