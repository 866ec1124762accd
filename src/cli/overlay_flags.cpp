#include "cli/overlay_flags.hpp"

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include "cli/open_file.hpp"
#include "cli/recording_flags.hpp"
#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

/// The code wrote the lines, so they must not drive the terminal.
void print_diff(std::string_view diff) {
    std::string text;
    while (!diff.empty()) {
        const auto end = std::min(diff.find_first_of("\n\t"), diff.size() - 1);
        text += printable(diff.substr(0, end)) + diff[end];
        diff.remove_prefix(end + 1);
    }
    write_to(STDERR_FILENO, text);
}

}  // namespace

void OverlayFlags::add_to(CLI::App& command) {
    auto* overlay = command.add_option("--overlay", folder_, "Show this folder as /workspace, copy-on-write");
    overlay->type_name("DIR")->check(refuse_empty);
    command.add_option("--diff", diff_file_, "Write its changes here, and not to standard error")
        ->type_name("FILE")
        ->needs(overlay);
    auto* apply = command.add_flag("--apply", applies_, "If it succeeds, make those changes to the folder")
                      ->needs(overlay);
    command.add_option("--leave", options_.leave, "Do not apply changes to names like this, such as .git")
        ->type_name("PATTERN")
        ->allow_extra_args(false)
        ->needs(apply);
}

void OverlayFlags::check_diff_file() const {
    if (diff_file_) static_cast<void>(OpenFile{*diff_file_, O_WRONLY | O_CREAT}.fd());
}

void OverlayFlags::settle(const Changes& changes, bool shown_already, bool succeeded) const {
    if (diff_file_) write_to(OpenFile{*diff_file_, O_WRONLY | O_CREAT | O_TRUNC}.fd(), changes.diff());
    if (!diff_file_ && !shown_already) print_diff(changes.diff());
    for (const auto& [name, reason] : changes.omitted)
        note(fmt::format("left out {}: {}", printable(name), reason));
    if (!applies_) {
        if (!changes.files.empty() && !shown_already)
            note("the folder is unchanged; --apply would change it");
        return;
    }
    if (!succeeded) return note("the folder is unchanged, since the program did not succeed");
    for (const auto& [name, reason] : changes.apply(options_))
        note(fmt::format("did not apply {}: {}", printable(name), reason));
}

}  // namespace agentbox::cli
