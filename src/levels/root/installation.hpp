#pragma once

#include <filesystem>
#include <optional>

#include "levels/root/root_plan.hpp"

namespace agentbox::levels {

/// Shows a program and the listed parts of its installation, without the settings and tokens beside them.
void expose_installation(RootPlan& root, const std::filesystem::path& program);

/// Shows what `pip install --user` gave this interpreter. Returns the PYTHONUSERBASE that finds it.
std::optional<std::filesystem::path> expose_user_packages(RootPlan& root,
                                                          const std::filesystem::path& python);

}  // namespace agentbox::levels
