#pragma once

#include <string>
#include <vector>

#include <agentbox/job.hpp>

#include "base/protocol/spawner_messages.hpp"

namespace agentbox::languages {

/// A Python expression for any bytes. It uses hex, so none of them can be taken for code.
std::string python_text(std::string_view bytes);

/// The main.py that turns an interpreter into a template. `folder` is where it sees the template's files.
std::string template_script(const std::string& folder, const std::vector<std::string>& preload,
                            bool is_for_one_call);

/// Whether a variable, set for one call, would have changed how the interpreter or a preloaded module began.
bool matters_at_startup(const std::string& variable, const protocol::TemplateReady& preloaded);

/// Whether a name under /workspace would have been imported in place of a preloaded module.
bool shadows_module(std::string_view name, const protocol::TemplateReady& preloaded);

}  // namespace agentbox::languages
