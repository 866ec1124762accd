#include "features/overlay/hidden_tracked_files.hpp"

#include <filesystem>

#include <agentbox/units.hpp>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/git_index.hpp"
#include "features/overlay/host_file.hpp"

namespace agentbox::overlay {
namespace {

constexpr std::uint64_t largest_git_index = mebibytes(256).bytes;

/// A submodule's .git is a file that names the folder. One that is outside the overlay cannot be changed.
std::optional<std::string> git_folder_of(int top, const std::string& repository) {
    auto path = path_in(repository, ".git");
    const HostFile host{top, path};
    if (host.is_folder()) return path;
    constexpr std::string_view key = "gitdir: ";
    const auto text = host.version(kibibytes(4).bytes).data.value_or("");
    if (!text.starts_with(key)) return std::nullopt;
    const std::string folder =
        (std::filesystem::path{repository} / sys::trim(text.substr(key.size()))).lexically_normal();
    return HostFile{top, folder}.is_folder() ? std::optional{folder} : std::nullopt;
}

}  // namespace

HiddenTrackedFiles::HiddenTrackedFiles(int top, const OriginalNames& names, const protocol::Hiding& hiding,
                                       std::uint64_t most_bytes) {
    auto folders = names.repositories();
    // The top folder may not have been listed.
    if (folders.empty() || folders.front() != ".") folders.emplace_back(".");
    for (const auto& folder : folders) {
        const auto git_folder = git_folder_of(top, folder);
        if (!git_folder || hiding.covers(*git_folder + "/index")) continue;
        const HostFile file{top, *git_folder + "/index"};
        if (!file.status) continue;
        auto index = GitIndex::parse(file.version(largest_git_index).data.value_or(""));
        if (!index) {
            if (names.has_any(hiding)) repositories_.push_back({*git_folder, false});
            continue;
        }
        Repository repository{*git_folder};
        for (auto& entry : index->entries) {
            if (!hiding.covers(path_in(folder, entry.name))) continue;
            repository.hidden.insert(entry.name);
            if ((entry.extended_flags & GitIndex::skip_worktree) == 0) repository.marked.insert(entry.name);
            entry.extended_flags |= GitIndex::skip_worktree;
        }
        const auto size = static_cast<std::uint64_t>(file.status->st_size);
        if (!repository.marked.empty() && size <= most_bytes && is_writable_in_a_cell(top, *git_folder)) {
            most_bytes -= size;
            // Git compares its files' times with the index's own, so that is kept.
            repository.given = {{.mode = static_cast<std::uint16_t>(file.status->st_mode & 0777U),
                                 .modified = sys::nanoseconds_of(file.status->st_mtim)},
                                index->to_bytes()};
        }
        if (!repository.hidden.empty()) repositories_.push_back(std::move(repository));
    }
}

std::map<std::string, Tree::Entry> HiddenTrackedFiles::marked_indexes() const {
    std::map<std::string, Tree::Entry> indexes;
    for (const auto& repository : repositories_) {
        if (!repository.given.bytes.empty()) indexes[repository.git_folder + "/index"] = repository.given;
    }
    return indexes;
}

/// Clears our marks from an index. Returns false if the index has lost a hidden file.
bool HiddenTrackedFiles::unmark(const Repository& repository, std::string& bytes) {
    auto index = repository.is_understood ? GitIndex::parse(bytes) : std::nullopt;
    if (!index) return false;
    auto missing = repository.hidden;
    for (auto& entry : index->entries) {
        missing.erase(entry.name);
        if (repository.marked.contains(entry.name))
            entry.extended_flags &= ~unsigned{GitIndex::skip_worktree};
    }
    if (missing.empty()) bytes = index->to_bytes();
    return missing.empty();
}

void HiddenTrackedFiles::unmark(Tree& upper) const {
    for (const auto& repository : repositories_) {
        const auto& folder = repository.git_folder;
        const auto index = upper.entries.find(folder + "/index");
        if (index == upper.entries.end() || index->second.node.kind != protocol::Node::Kind::file) continue;
        const auto own = upper.entries.find(folder);
        const bool is_merged =
            own != upper.entries.end() && own->second.node.kind == protocol::Node::Kind::folder;
        if (is_merged && index->second.bytes == repository.given.bytes) {
            upper.entries.erase(index);
        } else if (!unmark(repository, index->second.bytes)) {
            std::erase_if(upper.entries,
                          [&](const auto& entry) { return sys::is_within(entry.first, folder); });
            upper.omitted[folder] = would_untrack_a_hidden_file;
        }
    }
}

}  // namespace agentbox::overlay
