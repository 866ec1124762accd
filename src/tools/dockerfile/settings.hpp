#pragma once

#include <string>
#include <vector>

#include "tools/dockerfile/instructions.hpp"
#include "tools/dockerfile/words.hpp"

// The instructions that change only an image's configuration, which is OCI's JSON.
namespace agentbox::dockerfile {

/// The configuration that a stage starts with, given its base image's.
std::string starting_from(const std::string& base);

/// Returns the configuration after any instruction but FROM, ARG, RUN, COPY and ADD. `has_own_command` says
/// whether this stage has had a CMD.
std::string with_setting(const std::string& configuration, const Instruction& instruction,
                         const Expander& expander, bool has_own_command);

/// What goes before a command in the shell's form.
std::vector<std::string> shell_of(const std::string& configuration);

}  // namespace agentbox::dockerfile
