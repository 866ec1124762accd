#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "levels/root/root_plan.hpp"

namespace agentbox::levels {

/// Shows a program and the listed parts of its installation, without the settings and tokens beside them.
void expose_installation(RootPlan& root, const std::filesystem::path& program);

/// Shows what `pip install --user` gave this interpreter. Returns the PYTHONUSERBASE that finds it.
std::optional<std::filesystem::path> expose_user_packages(RootPlan& root,
                                                          const std::filesystem::path& python);

/// Finds a runtime on PATH or where its installer puts it, resolving pyenv's and rustup's shims. Shims are
/// never run, since files that an earlier call left in the folder could control them.
std::optional<std::filesystem::path> find_program(const std::string& name);

/// The value of `key = value` in a small settings file, without quotes.
std::string read_setting(const std::filesystem::path& file, std::string_view key);

}  // namespace agentbox::levels
