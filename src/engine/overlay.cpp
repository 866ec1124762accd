#include "engine/overlay.hpp"

#include <algorithm>

namespace agentbox::engine {

std::function<void(Result&)> completion_for_overlay(const Task& task, const std::vector<std::string>& hide) {
    auto baseline = std::make_shared<changes::Baseline>(task.steps.front().cell.overlay, hide);
    return [baseline = std::move(baseline), tree = task.tree](Result& result) {
        const auto& changed = result.changes.emplace(baseline->compare(std::move(*tree))).files;
        // An overlay also has the files that were only opened for writing, and one name for a whole folder
        // that is gone.
        std::erase_if(result.files, [&](const auto& file) {
            return !std::ranges::binary_search(changed, file.first, {}, &Change::path);
        });
        result.files_deleted.clear();
        for (const auto& change : changed) {
            if (!change.after) result.files_deleted.push_back(change.path);
        }
    };
}

}  // namespace agentbox::engine
