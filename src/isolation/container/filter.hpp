#pragma once

#include <string>

namespace agentbox::container {

/// The seccomp allowlist as BPF. With `only_runtime` it has no memfd_create, whose files Landlock would
/// let a program execute.
std::string compile_filter(bool only_runtime);

}  // namespace agentbox::container
