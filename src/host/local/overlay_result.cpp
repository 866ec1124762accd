#include "host/local/overlay_result.hpp"

#include <set>

#include "base/sys/path.hpp"

namespace agentbox::host {

// The returned files differ from the changes: an overlay's upper layer also has files that were only opened
// for writing, and has one entry for a whole deleted folder.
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
    result.files_masked.clear();  // The changes leave masked files out.
    result.files_omitted.insert(changes.omitted.begin(), changes.omitted.end());
    result.changes = std::move(changes);
}

}  // namespace agentbox::host
