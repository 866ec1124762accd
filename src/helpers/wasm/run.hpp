#pragma once

#include <span>
#include <string>

#include "helpers/wasm/api.hpp"

namespace agentbox::wasm {

/// Runs a compiled module or component, and exits as it does. A trap is SIGABRT. A negative `most_memory` is
/// no limit. It may read `inputs`, and write to the cell's own places.
[[noreturn]] void run(const Api& api, const std::string& file, std::int64_t most_memory,
                      const std::string& name, std::span<const std::string> inputs);

}  // namespace agentbox::wasm
