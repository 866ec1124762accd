#include "host/local/overlay.hpp"

#include <set>

#include "base/sys/path.hpp"

namespace agentbox::host {

std::function<void(Result&)> completion_for_overlay(Task& task, const std::vector<std::string>& hide) {
    const auto source_pattern = task.source_file.empty() ? "" : "/" + task.source_file;
    auto baseline = std::make_shared<overlay::Baseline>(task.steps.front().cell.overlay, hide,
                                                        task.limits.disk, source_pattern);
    for (auto& [path, entry] : baseline->first_files()) {
        if (!task.files.contains(path.substr(sys::join(layout::workspace, "").size())))
            task.nodes.emplace(path, std::move(entry));
    }
    return [baseline = std::move(baseline), tree = task.tree](Result& result) {
        set_changes(result, baseline->compare(std::move(*tree)));
        if (result.changes) result.changes->common_versions.reset();  // There is no session to tell.
    };
}

/// An overlay also has the files that were only opened for writing, and one name for a whole folder that is
/// gone.
void set_changes(Result& result, Changes changes) {
    Files files;
    std::set<std::string> folders{changes.folders_added.begin(), changes.folders_added.end()};
    result.files_deleted.clear();
    for (const auto& change : changes.files) {
        if (!change.after) result.files_deleted.push_back(change.path);
        auto file = result.files.extract(change.path);
        if (!file || !change.after) continue;
        if (const auto& bytes = change.after->data; bytes && *bytes != file.mapped()) file.mapped() = *bytes;
        files.insert(std::move(file));
        for (auto folder = sys::parent_of(change.path); folder != "."; folder = sys::parent_of(folder))
            folders.insert(folder);
    }
    result.files = std::move(files);
    std::erase_if(result.file_modes, [&](const auto& file) { return !result.files.contains(file.first); });
    std::erase_if(result.folders, [&](const auto& folder) { return !folders.contains(folder.first); });
    result.files_masked.clear();  // The changes leave those out.
    result.files_omitted.insert(changes.omitted.begin(), changes.omitted.end());
    result.changes = std::move(changes);
}

}  // namespace agentbox::host
