#include "cell/files/listing.hpp"

#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include <boost/container_hash/hash.hpp>

#include <agentbox/job.hpp>

#include "base/protocol/overlay_bounds.hpp"
#include "base/sys/file.hpp"
#include "base/sys/file_transaction.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "cell/files/deleted_files.hpp"
#include "cell/init/program.hpp"

namespace agentbox::cell {
namespace {

using Kind = protocol::Node::Kind;
using Reason = protocol::Omitted::Reason;

bool is_opaque(int folder) {
    char value = 0;
    return ::fgetxattr(folder, "user.overlay.opaque", &value, 1) == 1 && value == 'y';
}

/// The only path that a file operation's listing may look at. Its own change is marked as seen, since the
/// caller asked for it, but other changes must stay to be reported by a later step.
std::optional<std::set<std::string>> scope_of(const protocol::Start& start) {
    using protocol::Action;
    if (start.collect_mode != protocol::CollectMode::mark_unchanged || start.action == Action::nothing ||
        start.action == Action::finish_restore)
        return std::nullopt;
    auto path = std::filesystem::path{start.cwd} / start.argv.front();
    if (!path.has_filename()) path = path.parent_path();
    std::error_code unreadable;
    const std::string real =
        start.action == Action::write_file
            ? std::filesystem::weakly_canonical(path, unreadable)
            : (std::filesystem::weakly_canonical(path.parent_path(), unreadable) / path.filename())
                  .lexically_normal();
    const auto top = sys::join(start.collect, "");
    if (real == start.collect || real == top) return std::nullopt;
    std::set<std::string> scope;
    if (real.starts_with(top) && !real.ends_with('/')) scope.insert(real.substr(top.size()));
    return scope;
}

/// For each folder that is to be listed only in part, the names to look at.
using ChosenNames = std::map<std::string, std::set<std::string>>;

ChosenNames names_leading_to(const std::set<std::string>& scope) {
    ChosenNames chosen{{"", {}}};
    for (const auto& path : scope) {
        std::string folder;
        for (const auto name : sys::split(path, "/")) {
            if (scope.contains(folder)) break;
            chosen[folder].emplace(name);
            folder = sys::join(folder, name);
        }
    }
    return chosen;
}

/// On a disk, a write through a mapping sets the time of modification. In memory, only the time of access
/// moves.
bool records_mappings(const CellContext& cell, const std::string& folder) {
    if (cell.plan.storage != protocol::StorageKind::memory) return cell.plan.records_access_times();
    struct statvfs mount{};
    return cell.plan.records_access_times() && ::statvfs(folder.c_str(), &mount) == 0 &&
           (mount.f_flag & (ST_NOATIME | ST_RELATIME)) == 0;
}

struct Lister {
    const protocol::Start& start;
    const std::multiset<std::string>& excluded;
    std::vector<std::string> mounted;
    OtherProcesses others;
    bool is_upper;
    bool is_complete = false;
    ChosenNames chosen{};
    FolderCallback on_folder{};
    std::vector<Listed> items{};
    std::vector<std::string> unseen{};
    std::size_t name_bytes = 0;
    bool is_full = false;

    [[nodiscard]] std::vector<std::string> names_in(int folder, const std::string& path) const {
        if (const auto some = chosen.find(path); some != chosen.end())
            return {some->second.begin(), some->second.end()};
        if (on_folder) on_folder(folder, path);
        return sys::list_folder(folder);
    }

    void visit_folder(int folder, const std::string& path, std::size_t depth) {
        for (const auto& name : names_in(folder, path)) {
            if (is_full || name.starts_with(sys::staging_prefix)) continue;
            auto inner = sys::join(path, name);
            if (const auto status = sys::try_status(name, folder)) {
                visit(folder, name, inner, *status, depth);
            } else if (errno != ENOENT) {
                unseen.push_back(std::move(inner));
            }
        }
    }

    /// Whether the folder was made to hold the call's source or an input.
    [[nodiscard]] bool is_made_for_the_call(const std::string& path, const std::string& whole) const {
        return sys::is_within(start.skip, path) ||
               std::ranges::any_of(mounted, [&](const auto& each) { return sys::is_within(each, whole); });
    }

    void visit(int folder, const std::string& name, const std::string& path, const struct stat& status,
               std::size_t depth) {
        const auto mode = status.st_mode;
        const auto whole = sys::join(start.collect, path);
        if ((path == start.skip && !S_ISDIR(mode)) || excluded.contains(whole) ||
            std::ranges::count(mounted, whole) > 0)
            return;
        const bool wants_all = start.collect_mode == protocol::CollectMode::everything;
        const auto add_as = [&](Kind kind, std::optional<Reason> omitted = std::nullopt) {
            add({path,
                 {kind, static_cast<std::uint16_t>(mode & 07777U), sys::nanoseconds_of(status.st_mtim)},
                 omitted,
                 status.st_ino,
                 static_cast<std::uint64_t>(status.st_size),
                 sys::nanoseconds_of(status.st_ctim),
                 sys::nanoseconds_of(status.st_atim),
                 status.st_nlink});
        };
        const bool is_gone = is_upper && is_whiteout(status);
        if (S_ISLNK(mode) && !wants_all) return add_as({}, Reason::link);
        if (!S_ISDIR(mode) && !S_ISREG(mode) && !S_ISLNK(mode) && !is_gone)
            return add_as({}, Reason::special);
        if (!sys::is_utf8(name)) return add_as({}, Reason::bad_name);
        if (path.size() > bounds::name || (S_ISDIR(mode) && depth == bounds::depth))
            return add_as({}, Reason::too_deep);
        if (is_gone || S_ISLNK(mode)) return add_as(is_gone ? Kind::gone : Kind::link);

        // The program may have removed its own permissions, and init runs as the same user.
        const mode_t needed = S_ISDIR(mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
        if ((mode & needed) != needed && others == OtherProcesses::dead && ::geteuid() != 0)
            ::fchmodat(folder, name.c_str(), S_IRWXU, 0);
        if (S_ISREG(mode)) return add_as(Kind::file);
        const sys::Fd inner = sys::try_open_beneath(folder, name, O_RDONLY | O_DIRECTORY, false);
        if (!inner) return add_as({}, Reason::unreadable);
        if (wants_all || !is_made_for_the_call(path, whole))
            add_as(is_upper && is_opaque(inner.get()) ? Kind::fresh_folder : Kind::folder);
        visit_folder(inner.get(), path, depth + 1);
    }

    void add(Listed item) {
        name_bytes += item.path.size();
        const auto most = protocol::listing_bounds(start.collect_mode);
        is_full = !is_complete && (items.size() >= most.files || name_bytes > most.name_bytes);
        items.push_back(is_full ? Listed{.path = ".", .omitted = Reason::too_many} : std::move(item));
    }
};

std::vector<std::string> mount_points(const CellContext& cell) {
    auto points = cell.view.read_only;
    points.push_back(cell.workspace);
    for (const auto& folder : cell.handles.mounts.writes) points.push_back(folder.at);
    return points;
}

/// The upper layer that has what was written in a folder, if the folder is overlaid. Otherwise nothing.
std::optional<sys::Fd> open_upper_of(const CellContext& cell, const std::string& folder) {
    const Mounts& mounts = cell.handles.mounts;
    if (mounts.workspace && folder == mounts.workspace->at)
        return sys::duplicate(mounts.workspace->upper.get());
    if (!mounts.root || folder != layout::workspace) return std::nullopt;
    return sys::try_open_beneath(mounts.root->upper.get(), "." + folder, O_RDONLY | O_DIRECTORY);
}

/// For a folder that has an upper layer, which is `upper`.
sys::Fd try_open_lower_of(const CellContext& cell, const std::string& folder, const sys::Fd& upper) {
    const Mounts& mounts = cell.handles.mounts;
    const bool is_whole_overlay = mounts.workspace && folder == mounts.workspace->at;
    const auto& overlay = is_whole_overlay ? mounts.workspace : mounts.root;
    if (!overlay || !overlay->lower || is_opaque(upper.get())) return {};
    return sys::try_open_beneath(overlay->lower.get(), is_whole_overlay ? "." : "." + folder,
                                 O_PATH | O_DIRECTORY);
}

/// For an overlaid folder: whether nothing else was written to it.
bool holds_only_the_source(const CellContext& cell, const protocol::Start& start) {
    auto upper = open_upper_of(cell, start.collect);
    const sys::Fd folder = upper ? std::move(*upper) : try_open_place(start.collect, O_RDONLY);
    return folder && std::ranges::all_of(sys::list_folder(folder.get()), [&](const std::string& name) {
               const auto status = name == start.skip ? sys::try_status(name, folder.get()) : std::nullopt;
               return status && !S_ISDIR(status->st_mode);
           });
}

}  // namespace

sys::Fd try_open_place(const std::string& folder, int flags) {
    return sys::try_open_beneath(sys::open_path("/", O_PATH).get(), "." + folder, flags | O_DIRECTORY);
}

std::optional<struct stat> try_status_beneath(const sys::Fd& top, const std::string& path) {
    const sys::Fd entry = sys::try_open_beneath(top.get(), path, O_PATH | O_NOFOLLOW, false);
    return entry ? std::optional{sys::status_of(entry.get())} : std::nullopt;
}

void omit_largest_files(std::vector<Listed>& items, std::uint64_t most_bytes) {
    std::vector<Listed*> files;
    for (auto& item : items) {
        if (!item.omitted && (item.node.kind == Kind::file || item.node.kind == Kind::link))
            files.push_back(&item);
    }
    std::ranges::stable_sort(files, {}, &Listed::size);
    for (Listed* file : files) {
        if (file->size > most_bytes) file->omitted = Reason::too_large;
        most_bytes -= std::min(most_bytes, file->size);
    }
}

std::optional<std::size_t> try_hash_source(const protocol::Start& start) {
    if (start.skip.empty()) return std::nullopt;
    const sys::Fd file =
        sys::try_open_beneath(sys::open_path("/", O_PATH).get(), "." + sys::join(start.collect, start.skip),
                              O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (!file || !S_ISREG(sys::status_of(file.get()).st_mode)) return std::nullopt;
    std::size_t hash = 0;
    for (std::size_t size = 0; size <= bounds::source.bytes;) {
        const auto piece = sys::read_all(file.get(), protocol::chunk_size - 1);
        if (piece.empty()) return hash;
        boost::hash_combine(hash, std::hash<std::string>{}(piece));
        size += piece.size();
    }
    return std::nullopt;
}

Listing open_listing(const CellContext& cell, const protocol::Start& start, OtherProcesses others) {
    auto upper = open_upper_of(cell, start.collect);
    const bool is_upper = upper.has_value();
    Listing listing{upper ? std::move(*upper) : try_open_place(start.collect, O_RDONLY), {}, is_upper};
    if (!listing.top) return listing;
    const auto mode = start.collect_mode;
    if (is_upper && (mode == protocol::CollectMode::files || mode == protocol::CollectMode::changed))
        listing.lower = try_open_lower_of(cell, start.collect, listing.top);
    listing.scope = scope_of(start);
    listing.most_bytes = start.most_file_bytes;
    if (others == OtherProcesses::alive && records_mappings(cell, start.collect))
        listing.proc = cell.handles.proc.get();
    return listing;
}

void fill_listing(Listing& listing, const CellContext& cell, const protocol::Start& start,
                  const std::multiset<std::string>& excluded, OtherProcesses others,
                  const FolderCallback& on_folder) {
    if (!listing.top) return;
    Lister lister{start, excluded, mount_points(cell), others, listing.is_upper};
    if (listing.scope) lister.chosen = names_leading_to(*listing.scope);
    lister.on_folder = on_folder;
    lister.visit_folder(listing.top.get(), "", 1);
    listing.items = std::move(lister.items);
    listing.unseen = std::move(lister.unseen);
}

Listing list_files(const CellContext& cell, const protocol::Start& start,
                   const std::multiset<std::string>& excluded, OtherProcesses others) {
    Listing listing = open_listing(cell, start, others);
    fill_listing(listing, cell, start, excluded, others);
    if (start.collect_mode == protocol::CollectMode::everything) {
        omit_largest_files(listing.items, start.most_file_bytes);
    } else if (listing.is_upper) {
        mark_deleted(listing, deleted_from_lower(listing, [](const std::string&) { return false; }));
    }
    return listing;
}

Listing list_written(const CellContext& cell, const Overlay& folder, OtherProcesses others) {
    Listing listing{.top = sys::duplicate(folder.upper.get()),
                    .items = {},
                    .is_upper = true,
                    .most_bytes = cell.plan.limits.disk.value_or(protocol::unlimited),
                    .proc = records_mappings(cell, folder.at) ? cell.handles.proc.get() : -1,
                    .is_complete = true};
    const protocol::Start start{.collect = folder.at, .collect_mode = protocol::CollectMode::everything};
    const std::multiset<std::string> nothing;
    Lister lister{start, nothing, mount_points(cell), others, true, true};
    lister.visit_folder(listing.top.get(), "", 1);
    listing.items = std::move(lister.items);
    return listing;
}

Listing list_final_files(const CellContext& cell, protocol::Start start,
                         std::optional<std::size_t> source_hash) {
    const auto is_source_there = [&] { return try_hash_source(start) == source_hash; };
    if (holds_only_the_source(cell, start) && is_source_there()) return {};
    kill_all();
    // The program may have taken the folder's permissions away.
    if (!cell.plan.users && try_open_place(start.collect, O_PATH)) ::chmod(start.collect.c_str(), S_IRWXU);
    if (!is_source_there()) start.skip.clear();  // A program may well write a main.py of its own.
    return list_files(cell, start, {}, OtherProcesses::dead);
}

}  // namespace agentbox::cell
