#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <agentbox/job.hpp>

#include "policy/root_plan.hpp"
#include "protocol/spawner_messages.hpp"

namespace agentbox::languages {

/// Puts the template's files in the root. `helpers` is the folder that they are installed in.
void add_python_template(policy::RootPlan& root, const std::filesystem::path& helpers,
                         const std::vector<std::string>& preload);

/// Whether a variable, set for one call, would have changed how the interpreter or a preloaded module began.
bool matters_at_startup(const std::string& variable, const protocol::TemplateReady& preloaded);

/// Whether a name under /workspace would have been imported in place of a preloaded module.
bool shadows_module(std::string_view name, const protocol::TemplateReady& preloaded);

}  // namespace agentbox::languages
