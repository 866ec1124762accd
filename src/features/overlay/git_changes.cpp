#include "features/overlay/git_changes.hpp"

#include <algorithm>

#include "base/sys/errors.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/git_comparison.hpp"
#include "features/overlay/git_paths.hpp"
#include "features/overlay/unsafe_files.hpp"

namespace agentbox::overlay {
namespace {

constexpr const char* not_applied_from_git =
    "of .git, only objects, refs, logs, HEAD and the index are applied";

const GitState& origin_of(const GitOrigins& origins, const std::string& git_folder) {
    static const GitState none;
    const auto found = origins.find(git_folder);
    return found == origins.end() ? none : found->second;
}

/// Throws GitDataError unless the cell's refs and index have all come back, as regular files.
void check_is_whole(const CellView& cell, const std::string& git_folder, const Changes& git_files) {
    if (sys::name_of(outermost_git_folder(git_folder)) != ".git") throw GitDataError{"git would not find it"};
    if (cell.upper().omitted.contains(".")) throw GitDataError{"not all of the cell's files were returned"};
    if (const HostFile host{cell.top(), git_folder}; host.status && !host.is_folder())
        throw GitDataError{"the host has a file of that name"};
    const auto refuse_if_state = [&](const std::string& path, std::string_view why) {
        const auto name = path.substr(git_folder.size() + 1);
        if (kind_of_git_file(name) == GitFileKind::state)
            throw GitDataError{sys::format("{} is left out: {}", sys::quoted(name), why)};
    };
    for (const auto& [path, reason] : inside(git_files.omitted, git_folder)) refuse_if_state(path, reason);
    for (const auto& [path, entry] : inside(cell.upper().entries, git_folder)) {
        if (entry.node.kind == protocol::Node::Kind::link) refuse_if_state(path, "a link");
    }
    if (cell.upper().entries.contains(git_folder + "/reftable"))
        throw GitDataError{"its refs are in the reftable format"};
}

/// Reports each changed file that is neither merged nor scratch.
void add_other_git_files(const CellView& cell, const std::set<std::string>& git_folders,
                         const std::set<std::string>& passed_over, const Changes& git_files,
                         Changes& changes) {
    for (const auto& change : git_files.files) {
        auto folder = change.path;
        while (!git_folders.contains(folder)) folder = sys::parent_of(folder);
        if (passed_over.contains(outermost_git_folder(folder))) continue;
        const auto name = change.path.substr(std::min(folder.size() + 1, change.path.size()));
        if (kind_of_git_file(name) != GitFileKind::other) continue;
        const bool is_link = change.after.value_or(Change::Version{}).is_link;
        if (name.starts_with("info/") || would_git_obey(cell.top(), change.path, is_link)) {
            auto& after = changes.git_settings.emplace_back(change).after;
            if (after) after->data = cell.upper().entries.at(change.path).bytes.view();
        } else if (change.after) {
            changes.omitted[change.path] = not_applied_from_git;
        }
    }
}

}  // namespace

void add_git_changes(const CellView& cell, const GitOrigins& origins, CommonVersions& common,
                     IgnoreRules& rules, Changes& changes, OutsideDiff& outside) {
    const Changes& git_files = outside.git_files;
    const auto git_folders = touched_git_folders(cell, git_files);
    if (git_folders.empty()) return;
    auto allowance = allowance_for_objects(cell);
    std::set<std::string> passed_over;
    for (const auto& folder : git_folders) {
        const auto outermost = outermost_git_folder(folder);
        const bool is_folder =
            HostFile{cell.top(), folder}.is_folder() || !inside(cell.upper().entries, folder).empty();
        if (git_files.omitted.contains(folder)) passed_over.insert(folder);
        if (passed_over.contains(outermost) || passed_over.contains(folder)) continue;
        if (!HostFile{cell.top(), outermost}.status &&
            rules.ignores(sys::parent_of(outermost), true, IgnoreRules::Side::cell)) {
            passed_over.insert(outermost);
            outside.ignored.omitted[outermost] = "it is a repository in an ignored folder";
        } else if (is_folder) {
            try {
                GitComparison comparison{cell, folder, origin_of(origins, folder), common};
                auto edits = comparison.cell_edits();
                for (const auto& edit : edits) outside.git_bases[folder + '/' + edit.key] = edit.before;
                check_is_whole(cell, folder, git_files);
                comparison.add_to(changes, outside, std::move(edits), allowance);
            } catch (const std::runtime_error& error) {
                changes.omitted[folder] =
                    sys::to_valid_utf8(sys::format("the repository is left as it was: {}", error.what()));
                if (origins.contains(folder) && !cell.shows_the_hosts(folder)) passed_over.insert(folder);
            }
        }
    }
    for (const auto& [path, reason] : git_files.omitted) {
        if (!outside.ignored.omitted.contains(outermost_git_folder(path))) changes.omitted[path] = reason;
    }
    add_other_git_files(cell, git_folders, passed_over, git_files, changes);
}

void note_restored_git_values(const CellView& cell, const GitOrigins& origins, CommonVersions& common,
                              const Changes& files, const std::optional<GitValues>& saved,
                              bool is_own_archive) {
    for (const auto& folder : touched_git_folders(cell, {})) {
        std::vector<GitEdit> edits;
        try {
            edits = GitComparison{cell, folder, origin_of(origins, folder), common}.cell_edits();
        } catch (const GitDataError&) {
            continue;  // The changes will say why it is left out.
        }
        const auto shared = common.git_values(folder);
        const bool has_conflict = std::ranges::any_of(files.files, [&](const Change& change) {
            return change.conflict && sys::is_within(change.path, folder);
        });
        for (const auto& edit : edits) {
            if (!saved) {
                if (has_conflict) common.set_git_value(folder, edit.key, "unknown");
            } else if (const auto base = saved->find(folder + '/' + edit.key); base != saved->end()) {
                if (!is_own_archive) common.set_git_value(folder, edit.key, base->second);
            } else if (!is_own_archive || !shared.contains(edit.key)) {
                common.set_git_value(folder, edit.key, edit.after);  // It was the host's own, back then.
            }
        }
    }
}

}  // namespace agentbox::overlay
