#include "features/overlay/git_files.hpp"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include <agentbox/units.hpp>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/git_index.hpp"
#include "features/overlay/host_file.hpp"

namespace agentbox::overlay {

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

HiddenTrackedFiles::HiddenTrackedFiles(int top, const OriginalNames& names,
                                       const protocol::HidePatterns& hiding, std::uint64_t most_bytes) {
    for (const auto& folder : names.repositories()) {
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
bool HiddenTrackedFiles::unmark(const Repository& repository, Contents& bytes) {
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
        if (is_merged && index->second.bytes.view() == repository.given.bytes.view()) {
            upper.entries.erase(index);
        } else if (!unmark(repository, index->second.bytes)) {
            std::erase_if(upper.entries,
                          [&](const auto& entry) { return sys::is_within(entry.first, folder); });
            upper.omitted[folder] = would_untrack_a_hidden_file;
        }
    }
}

namespace {

constexpr const char* info_folder = ".git/info";
constexpr const char* exclude_file = ".git/info/exclude";

}  // namespace

IgnoredSource::IgnoredSource(int top, const protocol::HidePatterns& hiding, const std::string& pattern) {
    if (pattern.empty() || hiding.covers(exclude_file)) return;
    const char* nearest = HostFile{top, info_folder}.status ? info_folder : ".git";
    if (!HostFile{top, nearest}.is_folder() || !is_writable_in_a_cell(top, nearest)) return;
    const HostFile host{top, exclude_file};
    const auto old = host.status ? host.version(kibibytes(64).bytes) : Change::Version{.data = ""};
    if (!old.data || old.is_link) return;
    line_ = pattern + '\n';
    given_ = {{.mode = static_cast<std::uint16_t>(old.mode)}, line_ + *old.data};
}

std::map<std::string, Tree::Entry> IgnoredSource::files_for_cell() const {
    if (line_.empty()) return {};
    return {{exclude_file, given_}};
}

void IgnoredSource::take_out(Tree& upper) const {
    const auto file = upper.entries.find(exclude_file);
    if (line_.empty() || file == upper.entries.end()) return;
    const auto is_merged = [&](const char* folder) {
        const auto found = upper.entries.find(folder);
        return found != upper.entries.end() && found->second.node.kind == protocol::Node::Kind::folder;
    };
    const auto bytes = file->second.bytes.view();
    if (bytes == given_.bytes.view() && is_merged(".git") && is_merged(info_folder)) {
        upper.entries.erase(file);
        const auto next = upper.entries.lower_bound(sys::join(info_folder, ""));
        // An empty info folder may have been made only for that file.
        if (next == upper.entries.end() || !sys::is_within(next->first, info_folder))
            upper.entries.erase(info_folder);
    } else if (bytes.starts_with(line_)) {
        file->second.bytes = std::string{bytes.substr(line_.size())};
    }
}

}  // namespace agentbox::overlay
