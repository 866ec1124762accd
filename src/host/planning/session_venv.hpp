#pragma once

#include <optional>
#include <string>
#include <vector>

#include <agentbox/job.hpp>
#include <agentbox/policy.hpp>

#include "base/protocol/cell_messages.hpp"
#include "features/languages/language_runtimes.hpp"
#include "features/languages/python_installation.hpp"
#include "host/planning/program.hpp"

namespace agentbox::host {

/// The virtualenv that pip installs into in a session, at layout::session_venv. It extends the caller's
/// Python, which is read-only. It is also the base for `pip install --user`, so there is only one place.
class SessionVenv {
public:
    /// Returns nothing where a session needs none, or could not use one.
    static std::optional<SessionVenv> plan(const Policy& policy, const languages::LanguageRuntimes& languages,
                                           const protocol::CellPlan& cell, bool has_own_mounts);

    /// Puts the links for the caller's commands in the root, so that each session need not make its own.
    void share_commands(levels::RootPlan& root);

    /// All that is in it when the session opens.
    [[nodiscard]] Nodes files(const Environment& session_variables) const;

    /// Makes a step's command use it. `chosen` has the variables that the caller gave, which stay as they
    /// are.
    void apply_to_command(protocol::Start& start, const Environment& chosen) const;
    /// The interpreter is the caller's Python, since it may be a fork. session_packages.py does the rest.
    void apply_to_interpreter(protocol::Start& start, const Environment& chosen) const;

private:
    SessionVenv(const Policy& policy, const languages::LanguageRuntimes& languages, std::string python,
                languages::PythonInstallation installation, bool has_fixed_path);

    [[nodiscard]] std::string packages_folder() const;
    [[nodiscard]] std::vector<std::string> command_names() const;
    void set_variables(std::vector<std::string>& environment, const Environment& chosen) const;

    std::string callers_python_;
    languages::PythonInstallation installation_;
    std::string user_base_ = "~/.local";
    bool has_fixed_path_;
    bool shares_commands_ = false;
    Environment variables_;
};

}  // namespace agentbox::host
