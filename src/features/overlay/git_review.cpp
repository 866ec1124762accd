#include "features/overlay/git_review.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/crypto/crypto.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/git_paths.hpp"
#include "features/overlay/host_file.hpp"
#include "features/overlay/original_names.hpp"

namespace agentbox::overlay {
namespace {

using protocol::RecordedFile;

constexpr std::uint32_t submodule_mode = 0160000;
constexpr std::uint64_t largest_compared_file = gibibytes(1).bytes;

/// Each stash's id and description, newest first. Dropping a stash rewrites the next line's first field.
std::vector<std::string_view> stashes_in(std::string_view list) {
    std::vector<std::string_view> stashes;
    for (const auto line : sys::split(list, "\n")) stashes.push_back(line.substr(line.find(' ') + 1));
    std::ranges::reverse(stashes);
    return stashes;
}

/// A version in the working tree, as git would record it. The default is no file.
struct WorkFile {
    std::uint32_t mode = 0;
    std::set<std::string> ids{""};

    WorkFile() = default;
    WorkFile(const Change::Version& version, std::size_t id_size) : ids{} {
        mode = is_executable(version) ? 0100755 : 0100644;
        if (version.is_link) mode = 0120000;
        if (!version.data) return;
        add_id(*version.data, id_size);
        // Git may convert the ends of lines.
        if (version.data->find("\r\n") != std::string::npos)
            add_id(sys::replace_all(*version.data, "\r\n", "\n"), id_size);
    }

    void add_id(std::string_view bytes, std::size_t id_size) {
        crypto::Hash hash{protocol::git_hash_algorithm(id_size)};
        hash.add(sys::format("blob {}", bytes.size()) + '\0');
        hash.add(bytes);
        ids.insert(hash.finish());
    }

    [[nodiscard]] bool is(const RecordedFile& file) const {
        return mode == file.mode && ids.contains(file.id);
    }
};

WorkFile work_file_on_host(int top, const std::string& path, std::size_t id_size) {
    const HostFile host{top, path};
    return host.is_file_or_link() ? WorkFile{host.version(largest_compared_file), id_size} : WorkFile{};
}

/// A submodule's configuration names its working tree. Nothing if that is not in the overlay.
std::optional<std::string> work_tree_of(const CellView& cell, const std::string& git_folder) {
    if (sys::name_of(git_folder) == ".git") return sys::parent_of(git_folder);
    auto config = read_git_file(cell.top(), git_folder + "/config");
    if (const auto* written = cell.written(git_folder + "/config"); config.empty() && written != nullptr)
        config = written->view();
    constexpr std::string_view key = "\tworktree = ";
    for (const auto line : sys::split(config, "\n")) {
        if (!line.starts_with(key)) continue;
        std::string path = (std::filesystem::path{git_folder} / line.substr(key.size())).lexically_normal();
        if (is_work_tree_path(path)) return path;
    }
    return std::nullopt;
}

RecordedFile recorded_file_of(const GitIndex::Entry& entry) {
    const std::string_view status = entry.status_and_hash;
    return {entry.name, static_cast<std::uint32_t>(big_endian(status.substr(GitIndex::mode_at, 4))),
            sys::to_hex(status.substr(GitIndex::status_size)), entry.flags == 0};
}

bool is_staged_in(const GitValues& values, const RecordedFile& file, std::size_t id_size) {
    const auto key = std::string{index_key} + file.path;
    return std::ranges::any_of(entries_from(key, value_at(values, key), id_size), [&](const auto& entry) {
        const auto staged = recorded_file_of(entry);
        return staged.mode == file.mode && staged.id == file.id;
    });
}

void sort_names(std::vector<std::string>& names) {
    std::ranges::sort(names);
    names.erase(std::ranges::unique(names).begin(), names.end());
}

}  // namespace

std::vector<GitRef> changed_stashes(const std::string& git_folder, const GitEdit& edit, bool conflict) {
    std::vector<GitRef> refs;
    const auto add_those_missing = [&](const auto& stashes, const auto& from, std::string GitRef::* side) {
        std::multiset<std::string_view> others{from.begin(), from.end()};
        for (std::size_t at = 0; at < stashes.size(); ++at) {
            if (others.extract(stashes[at])) continue;
            refs.push_back({.repository = git_folder,
                            .name = sys::format("refs/stash@{{{}}}", at),
                            .conflict = conflict});
            refs.back().*side = sys::to_valid_utf8(stashes[at].substr(0, stashes[at].find(' ')));
        }
    };
    const auto before = stashes_in(edit.before);
    const auto after = stashes_in(edit.after);
    // If only their order has changed, each counts as dropped and added.
    const std::vector<std::string_view> none;
    for (const bool compares : {true, false}) {
        if (!refs.empty()) break;
        add_those_missing(before, compares ? after : none, &GitRef::before);
        add_those_missing(after, compares ? before : none, &GitRef::after);
    }
    return refs;
}

std::vector<RecordedFile> staged_files(const std::vector<GitEdit>& edits, std::size_t id_size) {
    std::vector<RecordedFile> files;
    for (const auto& edit : edits) {
        if (!edit.key.starts_with(index_key)) continue;
        for (const auto& entry : entries_from(edit.key, edit.after, id_size)) {
            auto file = recorded_file_of(entry);
            // `git add -N` stages an empty file. The flag alone would let any contents pass.
            const bool is_placeholder =
                entry.extended_flags != 0 && WorkFile{{.data = ""}, id_size}.ids.contains(file.id);
            if (!is_placeholder) files.push_back(std::move(file));
        }
    }
    return files;
}

void list_recorded_files(const CellView& cell, const std::vector<RecordedFile>& files, const GitValues& host,
                         GitUpdate& update, Changes& changes) {
    const auto work_tree = work_tree_of(cell, update.git_folder);
    const auto place = work_tree.value_or(update.git_folder);
    std::set<std::string_view> edited;
    for (const auto& edit : update.edits) {
        edited.insert(edit.key);
        if (edit.key.starts_with(index_key))
            changes.staged.push_back(sys::to_valid_utf8(path_in(place, edit.key.substr(index_key.size()))));
    }
    std::map<std::string, std::vector<const RecordedFile*>> by_path;
    for (const auto& file : files) {
        if (!is_staged_in(host, file, update.id_size)) by_path[path_in(place, file.path)].push_back(&file);
    }
    for (const auto& [path, versions] : by_path) {
        const auto change = std::ranges::lower_bound(changes.files, path, {}, &Change::path);
        const bool is_in_diff = change != changes.files.end() && change->path == path;
        auto shown = is_in_diff ? WorkFile{} : work_file_on_host(cell.top(), path, update.id_size);
        if (is_in_diff && change->after) shown = {*change->after, update.id_size};
        std::optional<WorkFile> hosts;
        for (const RecordedFile* file : versions) {
            // `git rm --cached` leaves a file that the commit lacks. An index that is out of date does too.
            const auto key = std::string{index_key} + file->path;
            const bool is_untracked =
                file->mode == 0 && shown.mode != 0 && (edited.contains(key) || !host.contains(key));
            if (work_tree && file->is_current && !is_in_diff && !is_untracked &&
                file->mode != submodule_mode && !changes.omitted.contains(path))
                update.taken_from_host.push_back({path, file->mode, file->id, true});
            if (shown.is(*file)) continue;
            if (!hosts) hosts = is_in_diff ? work_file_on_host(cell.top(), path, update.id_size) : shown;
            // The diff shows the host's version as the one that is replaced.
            if (!hosts->is(*file)) changes.not_in_diff.push_back(sys::to_valid_utf8(path));
        }
    }
    sort_names(changes.staged);
    sort_names(changes.not_in_diff);
}

std::vector<std::string> contents_never_shown(int top, const GitUpdate& update) {
    std::vector<std::string> paths;
    for (const auto& file : update.taken_from_host) {
        if (!work_file_on_host(top, file.path, update.id_size).ids.contains(file.id))
            paths.push_back(file.path);
    }
    sort_names(paths);
    return paths;
}

}  // namespace agentbox::overlay
