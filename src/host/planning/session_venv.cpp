#include "host/planning/session_venv.hpp"

#include <algorithm>

#include "base/protocol/layout.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/languages/warm_python.hpp"
#include "host/planning/interpreter_source.hpp"

namespace agentbox::host {
namespace {

/// With less, the virtualenv itself would take much of the room.
constexpr ByteSize least_disk_for_venv = mebibytes(1);

/// Both sh and Python accept this. It finds the virtualenv from the script's own path.
constexpr const char* movable_script_header = R"(#!/bin/sh
'''exec' "$(cd "${0%/*}/../bin" && pwd)/python3" "$0" "$@"
' '''
)";

std::string in_venv(std::string_view name) {
    return sys::join(layout::session_venv, name);
}

/// Whether an image has the virtualenv's path already, or a link on the way, which init would not follow.
bool is_venv_blocked(const levels::Runtimes& runtimes) {
    if (!runtimes.is_shown_as_built) return false;
    for (std::string path = layout::session_venv; path != "/"; path = sys::parent_of(path)) {
        const auto parent = runtimes.image.resolve(sys::parent_of(path));
        if (!parent || !S_ISDIR(parent->status.st_mode)) continue;
        const auto is_in_the_way = [&](const auto& entry) {
            return entry.path == path && (!S_ISDIR(entry.status.st_mode) || path == layout::session_venv);
        };
        if (std::ranges::any_of(levels::LayeredTree::list(*parent), is_in_the_way)) return true;
    }
    return false;
}

void assign_variable(std::vector<std::string>& environment, const std::string& name, std::string_view value) {
    const auto key = name + "=";
    const auto old =
        std::ranges::find_if(environment, [&](const auto& each) { return each.starts_with(key); });
    (old == environment.end() ? environment.emplace_back() : *old) = sys::format("{}{}", key, value);
}

}  // namespace

std::optional<SessionVenv> SessionVenv::plan(const Policy& policy,
                                             const languages::LanguageRuntimes& languages,
                                             const protocol::CellPlan& cell, bool has_own_mounts) {
    const auto& python = languages.usual_python();
    // In a writable root, pip works as it does in any container. Under `only_runtime` no script may start.
    if (!python || cell.has_writable_root() || cell.only_runtime ||
        policy.limits.disk.value_or(least_disk_for_venv) < least_disk_for_venv ||
        is_venv_blocked(languages.runtimes()))
        return std::nullopt;
    auto installation = languages::inspect_python(python->argv.front(), languages.runtimes());
    if (!installation) return std::nullopt;
    return SessionVenv{policy, languages, python->argv.front(), std::move(*installation), has_own_mounts};
}

SessionVenv::SessionVenv(const Policy& policy, const languages::LanguageRuntimes& languages,
                         std::string python, languages::PythonInstallation installation, bool has_fixed_path)
    : callers_python_{std::move(python)},
      installation_{std::move(installation)},
      has_fixed_path_{has_fixed_path} {
    const Environment& usual = languages.environment();
    if (const auto base = usual.find("PYTHONUSERBASE"); base != usual.end()) user_base_ = base->second;
    variables_ = {{"PATH", sys::format("{}:{}:{}", in_venv("bin"), in_venv("inherited"), usual.at("PATH"))},
                  {"PYTHONUSERBASE", layout::session_venv}};
    // The first retry comes at once, and prints the reason. The other four would only wait.
    if (policy.network.allow.empty()) variables_["PIP_RETRIES"] = "1";
    for (const auto& [name, value] : policy.environment) variables_.erase(name);
}

std::string SessionVenv::packages_folder() const {
    return in_venv(sys::format("lib/{}/site-packages", installation_.library_name));
}

std::vector<std::string> SessionVenv::command_names() const {
    auto names = installation_.scripts;
    const auto& library = installation_.library_name;
    names.insert(names.end(), {"pip", "pip3", "pip" + library.substr(library.find('3'))});
    return names;
}

void SessionVenv::share_commands(levels::RootPlan& root) {
    constexpr const char* folder = "/run/.agentbox/commands";
    for (const auto& name : command_names()) root.add_link(sys::join(folder, name), in_venv("inherited/pip"));
    if (const auto path = variables_.find("PATH"); path != variables_.end())
        path->second = sys::replace_all(path->second, in_venv("inherited"), folder);
    shares_commands_ = true;
}

Nodes SessionVenv::files(const Environment& session_variables) const {
    Nodes nodes;
    const auto add_file = [&](const std::string& path, std::string text, std::uint16_t mode = 0644) {
        nodes[path] = {{.mode = mode}, std::move(text)};
    };
    const auto add_link = [&](const std::string& path, std::string target) {
        nodes[path] = {{.kind = protocol::Node::Kind::link}, std::move(target)};
    };
    // Python takes "no" as it does "false", with which pip would refuse --user. venv_startup.py adds the
    // rest.
    add_file(in_venv("pyvenv.cfg"),
             sys::format("home = {}\ninclude-system-site-packages = no\n", installation_.home));
    add_link(in_venv("lib64"), "lib");
    for (const std::string& name :
         {std::string{"python"}, std::string{"python3"}, installation_.library_name})
        add_link(in_venv("bin/" + name), installation_.program);

    const auto chosen_base = session_variables.find("PYTHONUSERBASE");
    add_file(packages_folder() + "/_agentbox_venv.py", python_helper("venv_startup.py"));
    add_file(packages_folder() + "/_agentbox_venv.pth",
             sys::format("import _agentbox_venv; _agentbox_venv.extend({}, {}, {})\n",
                         languages::python_text(installation_.virtualenv),
                         installation_.sees_system_packages ? "True" : "False",
                         languages::python_text(
                             chosen_base == session_variables.end() ? user_base_ : chosen_base->second)));

    // The caller's own commands name the caller's Python, which sees nothing that the session installs.
    const auto header =
        has_fixed_path_ ? sys::format("#!{}\n", in_venv("bin/python3")) : movable_script_header;
    add_file(in_venv("inherited/pip"), header + "import _agentbox_venv\n_agentbox_venv.run_command()\n",
             0755);
    if (shares_commands_) return nodes;
    for (const auto& name : command_names()) {
        if (name != "pip") add_link(in_venv("inherited/" + name), "pip");
    }
    return nodes;
}

void SessionVenv::set_variables(std::vector<std::string>& environment, const Environment& chosen) const {
    for (const auto& [name, value] : variables_) {
        if (!chosen.contains(name)) assign_variable(environment, name, value);
    }
}

void SessionVenv::apply_to_command(protocol::Start& start, const Environment& chosen) const {
    set_variables(start.environment, chosen);
    // The caller's sys.executable means the Python that runs the code.
    if (start.argv.front() == callers_python_) start.argv.front() = in_venv("bin/python3");
}

void SessionVenv::apply_to_interpreter(protocol::Start& start, const Environment& chosen) const {
    set_variables(start.environment, chosen);
    assign_variable(start.environment, "AGENTBOX_PACKAGES", packages_folder());
}

}  // namespace agentbox::host
