#include "features/overlay/ignored_changes.hpp"

#include <algorithm>
#include <set>

#include "base/sys/path.hpp"
#include "features/overlay/host_file.hpp"

namespace agentbox::overlay {
namespace {

void insert_folders_around(const std::string& path, std::set<std::string>& folders) {
    for (auto folder = sys::parent_of(path); folder != "." && folders.insert(folder).second;)
        folder = sys::parent_of(folder);
}

void insert_folders_of_new_files(const Changes& changes, std::set<std::string>& folders) {
    for (const auto& change : changes.files) {
        if (change.after) insert_folders_around(change.path, folders);
    }
}

}  // namespace

void ignore_folders_without_work(Changes& work, OutsideDiff& outside) {
    Changes& ignored = outside.ignored;
    std::set<std::string> with_ignored;
    insert_folders_of_new_files(ignored, with_ignored);
    std::set<std::string> with_work;
    insert_folders_of_new_files(work, with_work);
    for (const auto& repository : outside.repositories)
        insert_folders_around(repository.git_folder, with_work);

    const auto move = [](Changes& from, Changes& to, const auto& belongs_there) {
        std::erase_if(from.folders_added, [&](const std::string& folder) {
            if (!belongs_there(folder)) return false;
            to.folders_added.push_back(folder);
            to.folder_modes.insert(from.folder_modes.extract(folder));
            return true;
        });
    };
    for (const auto& folder : work.folders_added) {
        if (!with_ignored.contains(folder)) insert_folders_around(folder, with_work);
    }
    move(work, ignored,
         [&](const auto& path) { return with_ignored.contains(path) && !with_work.contains(path); });
    // The host's own repository in an ignored folder can have work.
    move(ignored, work, [&](const auto& path) { return with_work.contains(path); });
    std::ranges::sort(work.folders_added);
}

void find_files_moved_out_of_the_diff(const CellView& cell, IgnoreRules& rules, const Changes& work,
                                      OutsideDiff& outside) {
    if (std::ranges::all_of(work.files, [](const Change& change) { return change.after.has_value(); }))
        return;
    std::multimap<std::size_t, const std::string*> by_size;
    for (const Changes* part : {&outside.ignored, &outside.git_files}) {
        for (const auto& change : part->files) {
            const auto* bytes = cell.written(change.path);
            if (bytes != nullptr && !bytes->empty()) by_size.emplace(bytes->size(), &change.path);
        }
    }
    std::set<std::size_t> hashed_sizes;
    std::map<std::pair<std::size_t, std::size_t>, const std::string*> by_size_and_hash;
    const std::hash<std::string_view> hash;
    for (const auto& change : work.files) {
        if (change.after) continue;
        const HostFile host{cell.top(), change.path};
        const std::size_t size = host.status ? host.status->st_size : 0;
        if (!by_size.contains(size)) continue;
        const auto bytes = host.version(size).data.value_or("");
        if (rules.is_stored_by_git(change.path, bytes)) continue;
        if (hashed_sizes.insert(size).second) {
            for (auto [each, end] = by_size.equal_range(size); each != end; ++each)
                by_size_and_hash.emplace(std::pair{size, hash(*cell.written(*each->second))}, each->second);
        }
        if (const auto found = by_size_and_hash.find({size, hash(bytes)}); found != by_size_and_hash.end())
            outside.moved_to.emplace(change.path, *found->second);
    }
}

std::vector<std::string> ignored_names(const OutsideDiff& outside) {
    std::vector<std::string> names;
    std::ranges::transform(outside.ignored.files, std::back_inserter(names), &Change::path);
    for (const auto& [path, reason] : outside.ignored.omitted) names.push_back(path);
    std::ranges::sort(names);
    return names;
}

}  // namespace agentbox::overlay
