#pragma once

#include "tools/dockerfile/copy_sources.hpp"
#include "tools/dockerfile/instructions.hpp"
#include "tools/dockerfile/words.hpp"

namespace agentbox::dockerfile {

/// Carries out a RUN. `arguments` are the stage's ARG values that no ENV replaces. Throws RunError if it
/// fails.
void run_command(const BuildContext& build, Stage& stage, const Instruction& instruction,
                 const Expander& expander, const Environment& arguments, ContextSource& context);

}  // namespace agentbox::dockerfile
