#pragma once

#include <optional>
#include <string>
#include <vector>

#include "levels/root/runtimes.hpp"

namespace agentbox::languages {

/// What a virtualenv must know of the Python that it extends. The paths are as a cell spells them.
struct PythonInstallation {
    std::string program;       ///< With no link in it.
    std::string home;          ///< The folder of programs of the Python that is not a virtualenv.
    std::string library_name;  ///< Of its folder in lib, such as "python3.12".
    std::string virtualenv{};  ///< The folder, if it is one.
    bool sees_system_packages = true;
    std::vector<std::string> scripts{};  ///< The commands of its virtualenv that are written for it.
};

/// Reads files only. Returns nothing if they do not give the version, as for a script that starts Python.
std::optional<PythonInstallation> inspect_python(const std::string& python, const levels::Runtimes& runtimes);

}  // namespace agentbox::languages
