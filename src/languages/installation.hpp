#pragma once

#include <filesystem>
#include <optional>

#include "policy/root_plan.hpp"

namespace agentbox::languages {

/// Shows a program and the listed parts of its installation, without the settings and tokens beside them.
void expose_installation(policy::RootPlan& root, const std::filesystem::path& program);

/// Shows what `pip install --user` gave this interpreter. Returns the PYTHONUSERBASE that finds it.
std::optional<std::filesystem::path> expose_user_packages(policy::RootPlan& root,
                                                          const std::filesystem::path& python);

}  // namespace agentbox::languages
