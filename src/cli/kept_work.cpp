#include "cli/kept_work.hpp"

#include <array>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <set>

#include <fmt/core.h>
#include <agentbox/error.hpp>

#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

constexpr std::size_t most_mentioned = 3;

/// Empty if the user has no home.
std::filesystem::path folder_for_kept_work() {
    for (const auto& [variable, rest] :
         {std::pair{"XDG_STATE_HOME", "agentbox/kept"}, {"HOME", ".local/state/agentbox/kept"}}) {
        const char* value = ::secure_getenv(variable);
        if (value != nullptr && *value == '/') return std::filesystem::path{value} / rest;
    }
    return {};
}

std::string time_as_a_name() {
    const auto now = std::time(nullptr);
    std::tm local{};
    std::array<char, 32> text{};
    return {text.data(),
            std::strftime(text.data(), text.size(), "%Y%m%d-%H%M%S", ::localtime_r(&now, &local))};
}

/// Saves the work in a new folder. A file there named "folder" holds the overlay's path, if there is one.
void keep(const char* what, const Result& result, const Changes* changes) {
    std::error_code ignored;
    std::string failure;
    for (const auto& parent : {folder_for_kept_work(), std::filesystem::temp_directory_path(ignored)}) {
        std::filesystem::create_directories(parent, ignored);
        std::string folder = parent / fmt::format("agentbox-{}-XXXXXX", time_as_a_name());
        if (parent.empty() || ::mkdtemp(folder.data()) == nullptr) continue;
        try {
            result.save_files(folder + "/files");
            if (changes != nullptr) {
                changes->save_diff(folder + "/changes.diff");
                changes->save_outside_diff(folder);
            }
            Result{.files = {{"folder", changes != nullptr ? changes->folder : ""}}}.save_files(folder);
            return note(fmt::format("{} are kept in {}", what, printable(folder)));
        } catch (const Error& error) {
            failure = fmt::format(": {}", error.what());
            std::filesystem::remove_all(folder, ignored);
        }
    }
    note(fmt::format("{} could not be kept anywhere{}", what, failure));
}

}  // namespace

void keep_files(const Result& result) {
    if (!result.files.empty()) keep("the files", result, nullptr);
}

/// The files are kept beside the diff, which cannot be applied where there is a conflict.
void keep_changes(const Changes& changes) {
    if (changes.files.empty() && changes.folders_added.empty() && changes.ignored.empty() &&
        changes.refs.empty())
        return;
    Result result{.folders = changes.folder_modes};
    for (const auto& change : changes.files) {
        if (!change.after || change.after->is_link) continue;
        result.files[change.path] = change.after->data.value_or("");
        result.file_modes[change.path] = change.after->mode;
    }
    keep("the changes", result, &changes);
}

void mention_kept_work(const std::string& overlay) {
    std::error_code missing;
    const std::string wanted = overlay.empty() ? "" : std::filesystem::canonical(overlay, missing);
    std::set<std::string, std::greater<>> newest_first;
    for (const auto& entry : std::filesystem::directory_iterator{folder_for_kept_work(), missing}) {
        std::ifstream record{entry.path() / "folder"};
        std::string folder;
        std::getline(record, folder, '\0');
        if (record.is_open() && folder == wanted) newest_first.insert(entry.path());
    }
    for (std::size_t count = 0; const auto& folder : newest_first) {
        if (++count <= most_mentioned) note("earlier work is kept in " + printable(folder));
    }
}

}  // namespace agentbox::cli
