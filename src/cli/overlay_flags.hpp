#pragma once

#include <optional>
#include <string>

#include <agentbox/changes.hpp>

#include "cli/policy_flags.hpp"

namespace agentbox::cli {

/// --overlay, and what is done with its changes.
class OverlayFlags {
public:
    void add_to(CLI::App& command);

    [[nodiscard]] const std::string& folder() const { return folder_; }

    /// Shows the diff on standard error, unless it goes to a file or is `shown_already`. Then applies it, if
    /// asked, and the work is not half done.
    void settle(const Changes& changes, bool shown_already, bool succeeded) const;

    /// Before the program runs, so that its work is not lost to a slip in the file's name.
    void check_diff_file() const;

private:
    std::string folder_;
    std::optional<std::string> diff_file_;
    bool applies_ = false;
    ApplyOptions options_;
};

}  // namespace agentbox::cli
