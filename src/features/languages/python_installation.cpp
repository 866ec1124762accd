#include "features/languages/python_installation.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "levels/root/discovery.hpp"

namespace agentbox::languages {
namespace {

/// Where the host can read a file of the runtimes. Empty unless it is a regular file.
std::string file_on_host(const std::string& path, const levels::Runtimes& runtimes) {
    if (runtimes.is_image()) {
        const auto found = runtimes.image.resolve(path);
        return found && S_ISREG(found->status.st_mode) ? found->sources.front() : "";
    }
    std::error_code missing;
    return std::filesystem::is_regular_file(path, missing) ? path : "";
}

std::vector<std::string> names_in(const std::string& folder, const levels::Runtimes& runtimes) {
    std::vector<std::string> names;
    if (!runtimes.is_image()) {
        std::error_code error;
        for (std::filesystem::directory_iterator entry{folder, error};
             entry != std::filesystem::directory_iterator{}; entry.increment(error))
            names.push_back(entry->path().filename());
    } else if (const auto found = runtimes.image.resolve(folder); found && S_ISDIR(found->status.st_mode)) {
        for (const auto& entry : levels::LayeredTree::list(*found)) names.push_back(sys::name_of(entry.path));
    }
    return names;
}

/// Such as python3.12, python3.14t and pypy3.11.
bool is_library_name(std::string_view name) {
    if (!name.starts_with("python3.") && !name.starts_with("pypy3.")) return false;
    auto minor = name.substr(name.find('.') + 1);
    if (minor.ends_with('t')) minor.remove_suffix(1);
    return !minor.empty() && minor.find_first_not_of("0123456789") == std::string_view::npos;
}

bool is_script_for(const std::string& programs, const std::string& file) {
    const sys::Fd script{::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    std::array<char, 512> buffer{};
    const auto count = script ? ::read(script.get(), buffer.data(), buffer.size()) : 0;
    const std::string_view start{buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0))};
    // Installers write the second form for a path that is long, has a space, or may move.
    return start.starts_with("#!" + programs + "/python") || start.starts_with("#!/bin/sh\n'''exec'");
}

}  // namespace

std::optional<PythonInstallation> inspect_python(const std::string& python,
                                                 const levels::Runtimes& runtimes) {
    const auto program = runtimes.resolve(python);
    if (!program) return std::nullopt;
    PythonInstallation found{*program, sys::parent_of(*program), sys::name_of(*program)};

    const auto programs = sys::parent_of(python);
    const auto prefix = sys::parent_of(programs);
    const auto settings = file_on_host(sys::join(prefix, "pyvenv.cfg"), runtimes);
    if (auto home = levels::read_setting(settings, "home"); !home.empty()) {
        found.home = std::move(home);
        found.virtualenv = prefix;
        found.sees_system_packages =
            sys::lowercase(levels::read_setting(settings, "include-system-site-packages")) == "true";
        for (const auto& name : names_in(sys::join(prefix, "lib"), runtimes)) {
            // A virtualenv's program may be a copy, under any name.
            if (!is_library_name(found.library_name)) found.library_name = name;
        }
        for (const auto& name : names_in(programs, runtimes)) {
            if (is_script_for(programs, file_on_host(sys::join(programs, name), runtimes)))
                found.scripts.push_back(name);
        }
    }
    return is_library_name(found.library_name) ? std::optional{std::move(found)} : std::nullopt;
}

}  // namespace agentbox::languages
