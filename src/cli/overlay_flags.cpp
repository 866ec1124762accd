#include "cli/overlay_flags.hpp"

#include <algorithm>
#include <set>

#include <fmt/core.h>
#include <CLI/CLI.hpp>
#include <agentbox/error.hpp>

#include "cli/files.hpp"
#include "cli/kept_work.hpp"
#include "cli/recording_flags.hpp"
#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

/// Untrusted code wrote these lines, so control characters are escaped before they reach the terminal.
bool print_diff(std::string_view diff) {
    std::string text;
    while (!diff.empty()) {
        const auto end = std::min(diff.find_first_of("\n\t"), diff.size() - 1);
        text += printable(diff.substr(0, end)) + diff[end];
        diff.remove_prefix(end + 1);
    }
    return write_to(STDERR_FILENO, text);
}

/// Notes the first few items, and how many more there are.
template <class Items, class Describe>
void note_first(const Items& items, std::string_view what, Describe describe) {
    constexpr std::size_t most_noted = 20;
    for (std::size_t noted = 0; const auto& item : items) {
        if (++noted > most_noted) return note(fmt::format("and {} more {}", items.size() - most_noted, what));
        note(describe(item));
    }
}

std::string short_value(const std::string& value) {
    if (value.empty()) return "nothing";
    return printable(value.starts_with("ref: ") ? value : value.substr(0, 12));
}

void note_history(const Changes& changes) {
    const auto place = [](const std::string& repository) {
        return repository == ".git" ? "" : " in " + printable(repository);
    };
    note_first(changes.commits, "commits", [&](const GitCommit& commit) {
        return fmt::format("new commit {}{}: {}", short_value(commit.id), place(commit.repository),
                           printable(commit.subject));
    });
    note_first(changes.refs, "refs", [&](const GitRef& ref) {
        return fmt::format("{}{} goes from {} to {}{}", printable(ref.name), place(ref.repository),
                           short_value(ref.before), short_value(ref.after),
                           ref.conflict ? ", which conflicts with the host" : "");
    });
    note_first(changes.not_in_diff, "such files", [](const std::string& path) {
        return fmt::format("a commit or the index has a version of {} that the diff does not show",
                           printable(path));
    });
    if (changes.refs.empty())
        note_first(changes.staged, "staged files",
                   [](const std::string& path) { return "the index changes for " + printable(path); });
}

/// Names the ignored files by their top folders, since there may be very many.
void note_ignored(const std::vector<std::string>& paths) {
    constexpr std::size_t most_named = 5;
    std::set<std::string> tops;
    for (const auto& path : paths) tops.insert(path.substr(0, std::min(path.find('/'), path.size()) + 1));
    std::string names;
    for (std::size_t named = 0; const auto& top : tops) {
        if (++named <= most_named) names += (named == 1 ? "" : ", ") + printable(top);
    }
    if (!paths.empty())
        note(fmt::format("git ignores {} of the changed files ({}{}); only --apply --ignored applies them",
                         paths.size(), names, tops.size() > most_named ? ", ..." : ""));
}

}  // namespace

bool note_omitted(const char* verb, const std::map<std::string, std::string>& omitted) {
    constexpr std::size_t most_noted = 20;
    std::size_t noted = 0;
    bool held_data = false;
    for (const auto& [name, reason] : omitted) {
        held_data = held_data || (reason != not_a_regular_file && reason != left_on_request);
        if (++noted <= most_noted) note(fmt::format("{} {}: {}", verb, printable(name), reason));
    }
    if (noted > most_noted) note(fmt::format("{} {} more", verb, noted - most_noted));
    return held_data;
}

void OverlayFlags::add_to(CLI::App& command) {
    auto* overlay =
        command.add_option("--overlay", folder_, "Show this folder copy-on-write, by default as /workspace");
    overlay->type_name("DIR[:AT]")->check(refuse_empty);
    command.add_option("--diff", diff_file_, "Write its changes here, and not to standard error")
        ->type_name("FILE")
        ->needs(overlay);
    auto* apply = command.add_flag("--apply", applies_, "If it succeeds, make those changes to the folder")
                      ->needs(overlay);
    command.add_option("--leave", options_.leave, "Do not apply changes to names like this, such as .git")
        ->type_name("PATTERN")
        ->allow_extra_args(false)
        ->needs(apply);
    command.add_flag("--ignored", options_.ignored, "Also apply changes to files that git ignores")
        ->needs(apply);
}

void OverlayFlags::check_diff_file(const ProtectedPaths& protected_paths) const {
    if (!diff_file_) return;
    protected_paths.check_diff(*diff_file_);
    namespace fs = std::filesystem;
    std::error_code missing;
    const auto status = fs::status(*diff_file_, missing);
    if (fs::is_other(status)) return;  // A pipe or a device.
    if (fs::exists(status)) static_cast<void>(OpenFile{*diff_file_, O_WRONLY}.fd());
    const auto folder = fs::weakly_canonical(fs::absolute(*diff_file_, missing), missing).parent_path();
    if (diff_file_->ends_with('/') || ::access((folder / ".").c_str(), W_OK) != 0)
        throw PolicyError{fmt::format("--diff: cannot write in \"{}\"", printable(folder.native()))};
}

bool OverlayFlags::deliver_diff(const Changes& changes) const try {
    if (!diff_file_) return print_diff(changes.diff({.binary = false}));
    changes.save_diff(*diff_file_);
    return true;
} catch (const std::runtime_error& error) {
    note(error.what());
    return false;
}

bool OverlayFlags::deliver(const Changes& changes, const Ending& ending) const {
    const bool is_delivered = (ending.is_shown_already && !diff_file_) || deliver_diff(changes);
    if (!ending.is_shown_already) note_history(changes);
    if (!ending.is_shown_already && !options_.ignored) note_ignored(changes.ignored);
    if (applies_ && ending.succeeded) return apply(changes) && is_delivered;
    const bool lacks_data = note_omitted("left out", changes.omitted);
    if (applies_) {
        note("the folder is unchanged, since the program did not succeed");
    } else if ((!changes.files.empty() || !changes.refs.empty() || !changes.staged.empty()) &&
               !ending.is_shown_already) {
        note("the folder is unchanged; --apply would change it");
    }
    const bool lacks_commits = (diff_file_ || ending.is_interactive) && !changes.commits.empty();
    const bool diff_lacks_data = lacks_commits || (!diff_file_ && ending.is_interactive &&
                                                   std::ranges::any_of(changes.files, &Change::is_binary));
    if (!is_delivered || ending.must_keep || diff_lacks_data) keep_changes(changes);
    return is_delivered && !lacks_data;
}

bool OverlayFlags::apply(const Changes& changes) const try {
    return !note_omitted("did not apply", changes.apply(options_));
} catch (const Error& error) {
    note(error.what());
    keep_changes(changes);
    return false;
}

}  // namespace agentbox::cli
