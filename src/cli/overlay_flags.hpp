#pragma once

#include <optional>
#include <string>

#include <agentbox/changes.hpp>

#include "cli/policy_flags.hpp"
#include "cli/protected_paths.hpp"

namespace agentbox::cli {

/// Tells the user of the first few omitted names. Returns true if any omitted file held data.
bool note_omitted(const char* verb, const std::map<std::string, std::string>& omitted);

/// --overlay, and what is done with its changes.
class OverlayFlags {
public:
    void add_to(CLI::App& command);

    [[nodiscard]] const std::string& folder() const { return folder_; }

    struct Ending {
        bool succeeded = false;
        bool is_shown_already = false;
        bool must_keep = false;       ///< The work cannot simply be done again.
        bool is_interactive = false;  ///< If so, the printed diff is the only copy of the work.
    };

    /// Prints the diff on standard error, unless it goes to a file or has been shown. Then applies it, if
    /// --apply was given and the program succeeded. Returns false if any of that failed or left something
    /// out. Changes that would otherwise be lost are kept in a folder.
    [[nodiscard]] bool deliver(const Changes& changes, const Ending& ending) const;

    /// Call this before the program runs, so that a mistyped file name does not lose its work.
    void check_diff_file(const ProtectedPaths& protected_paths) const;

    [[nodiscard]] bool applies() const { return applies_; }

private:
    [[nodiscard]] bool deliver_diff(const Changes& changes) const;
    [[nodiscard]] bool apply(const Changes& changes) const;

    std::string folder_;
    std::optional<std::string> diff_file_;
    bool applies_ = false;
    ApplyOptions options_;
};

}  // namespace agentbox::cli
