#pragma once

#include "tools/dockerfile/copy_sources.hpp"
#include "tools/dockerfile/instructions.hpp"
#include "tools/dockerfile/words.hpp"

namespace agentbox::dockerfile {

/// Carries out a COPY or ADD. `from` is null unless it has --from.
void copy_files(const BuildContext& build, Stage& stage, const Instruction& instruction,
                const Expander& expander, ContextSource& context, ImageSource* from);

}  // namespace agentbox::dockerfile
