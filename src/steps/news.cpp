#include "steps/news.hpp"

#include <agentbox/job.hpp>

#include "sys/file.hpp"

namespace agentbox::cell::steps {
namespace {

using Kind = protocol::Node::Kind;
using Reason = protocol::Omitted::Reason;

constexpr std::uint64_t largest_hashed = mebibytes(1).bytes;
constexpr auto coarsest_clock = std::chrono::milliseconds{20};

std::optional<std::size_t> hash_of(int top, const Listed& item) {
    const sys::Fd file = sys::try_open_beneath(top, item.path, O_RDONLY | O_NONBLOCK | O_NOCTTY, false);
    if (!file || !S_ISREG(sys::status_of(file.get()).st_mode)) return std::nullopt;
    return std::hash<std::string>{}(sys::read_all(file.get(), largest_hashed));
}

}  // namespace

void News::sift(Listing& listing) {
    const std::chrono::nanoseconds lately =
        std::chrono::system_clock::now().time_since_epoch() - coarsest_clock;
    const bool is_whole = listing.items.empty() || listing.items.back().omitted != Reason::too_many;
    auto before = std::exchange(seen_, {});
    std::erase_if(listing.items, [&](const Listed& item) {
        Seen now{{item.inode, item.size, item.changed}, !item.omitted && item.node.kind == Kind::file};
        const auto old = before.extract(item.path);
        const bool had_hash = old && old.mapped().hash;
        const bool is_recent = now.is_file && item.size <= largest_hashed && item.changed > lately.count();
        const auto hash = had_hash || is_recent ? hash_of(listing.top.get(), item) : std::nullopt;
        if (is_recent) now.hash = hash;
        seen_.emplace(item.path, now);
        if (!old || item.path == ".") return false;
        if (item.node.kind == Kind::gone)
            return !old.mapped().is_file;  // Whiteouts share an inode, whose time moves.
        return old.mapped().stamp == now.stamp && (!had_hash || old.mapped().hash == hash);
    });
    for (const auto& [path, old] : before) {
        if (old.is_file && is_whole && listing.items.size() < bounds::files)
            listing.items.push_back({path, {Kind::gone}});
    }
}

}  // namespace agentbox::cell::steps
