#include "helpers/git/recorded_files.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <tuple>

#include "base/sys/text.hpp"
#include "helpers/git/object_links.hpp"

namespace agentbox::git {
namespace {

using protocol::RecordedFile;

/// The default stands for a name that is absent.
struct TreeEntry {
    std::uint32_t mode = 0;
    std::string id{};

    [[nodiscard]] std::string tree() const { return mode == 040000 ? id : ""; }
    [[nodiscard]] TreeEntry file() const { return mode == 040000 ? TreeEntry{} : *this; }
    bool operator==(const TreeEntry&) const = default;
};

using Listing = std::map<std::string, TreeEntry>;

TreeEntry entry_in(const Listing& listing, const std::string& name) {
    const auto found = listing.find(name);
    return found == listing.end() ? TreeEntry{} : found->second;
}

/// Reads commits and trees. One that cannot be read, as at the end of a shallow history, counts as empty.
/// Only the host's can be such, since the cell's have been checked.
class TreeReader {
public:
    explicit TreeReader(ObjectStore& store) : store_{store} {}

    /// A commit's tree, and then its parents.
    std::vector<Wanted> links(const std::string& commit) try {
        const auto object = read(commit, GIT_OBJECT_COMMIT);
        return object ? links_of(*object, commit) : std::vector<Wanted>(1);
    } catch (const BadObject&) {
        return std::vector<Wanted>(1);
    }

    std::string tree_of(const std::string& commit) { return links(commit).front().id; }

    Listing list(const std::string& tree) {
        Listing listing;
        const auto object = read(tree, GIT_OBJECT_TREE);
        const auto id_size = tree.size() / 2;
        for (auto rest = object ? std::string_view{object->bytes} : ""; !rest.empty();) {
            const auto space = rest.find(' ');
            const auto end = rest.find('\0');
            if (space >= end || end == std::string_view::npos || rest.size() - end <= id_size) break;
            TreeEntry entry{.id = sys::to_hex(rest.substr(end + 1, id_size))};
            const auto mode = rest.substr(0, space);
            std::from_chars(mode.data(), mode.data() + mode.size(), entry.mode, 8);
            listing.emplace(rest.substr(space + 1, end - space - 1), std::move(entry));
            rest.remove_prefix(end + 1 + id_size);
        }
        return listing;
    }

    /// The trees on the way are kept, so this is for the few commits that are asked about often.
    bool has(const std::string& tree, const RecordedFile& file) {
        TreeEntry entry{040000, tree};
        for (const auto name : sys::split(file.path, "/")) {
            const auto [kept, is_new] = kept_.try_emplace(entry.tree());
            if (is_new) kept->second = list(kept->first);
            entry = entry_in(kept->second, std::string{name});
        }
        return entry.file() == TreeEntry{file.mode, file.id};
    }

    /// Visits each file, or lack of one, in which a tree differs from all of the others.
    void compare(const std::string& tree, const std::vector<std::string>& others, const std::string& prefix,
                 const std::function<void(RecordedFile)>& visit) {
        constexpr std::size_t longest_path = 4096;
        if (std::ranges::count(others, tree) != 0) return;
        if (prefix.size() > longest_path) throw BadObject{"a commit has a path that is too long"};
        auto own = list(tree);
        std::vector<Listing> listings;
        for (const auto& other : others) {
            for (const auto& [name, entry] : listings.emplace_back(list(other))) own.try_emplace(name);
        }
        for (const auto& [name, entry] : own) {
            bool differs = true;
            std::vector<std::string> inner;
            for (const auto& listing : listings) {
                const auto other = entry_in(listing, name);
                differs = differs && other.file() != entry.file();
                inner.push_back(other.tree());
            }
            if (differs) visit({prefix + name, entry.file().mode, entry.file().id});
            compare(entry.tree(), inner, prefix + name + '/', visit);
        }
    }

private:
    std::optional<Object> read(const std::string& id, git_object_t type) {
        if (id.empty()) return std::nullopt;
        auto object = store_.try_read(id, ObjectStore::Side::host);
        if (!object) object = store_.try_read(id, ObjectStore::Side::cell);
        if (object && object->type != type) object.reset();
        return object;
    }

    ObjectStore& store_;
    std::map<std::string, Listing> kept_;
};

}  // namespace

void report_recorded_files(ObjectStore& store, const protocol::CheckObjects& job,
                           const std::vector<protocol::NewCommit>& commits,
                           const std::set<std::string>& on_head,
                           const std::function<void(const RecordedFile&)>& report) {
    TreeReader trees{store};
    const auto before = trees.tree_of(job.head_before);
    const auto after = trees.tree_of(job.head_after);
    std::set<std::tuple<std::string, std::uint32_t, std::string, bool>> reported;
    const auto report_once = [&](const RecordedFile& file) {
        if (reported.emplace(file.path, file.mode, file.id, file.is_current).second) report(file);
    };
    for (const auto& commit : commits) {
        const auto links = trees.links(commit.id);
        std::vector<std::string> parents;
        for (std::size_t at = 1; at < links.size(); ++at) parents.push_back(trees.tree_of(links[at].id));
        if (parents.empty()) parents.emplace_back();
        trees.compare(links.front().id, parents, "", [&](RecordedFile file) {
            if (trees.has(before, file)) return;
            file.is_current = on_head.contains(commit.id) && trees.has(after, file);
            report_once(file);
        });
    }
    // A merge can bring back an old version without differing from all of its parents.
    if (!on_head.empty()) trees.compare(after, {before}, "", report_once);
    for (const auto& file : job.staged) {
        if (!trees.has(after, file) && !trees.has(before, file)) report_once(file);
    }
}

}  // namespace agentbox::git
