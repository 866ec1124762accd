#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace agentbox::sys {

struct ProgramResult {
    bool was_found = false;
    bool succeeded = false;
    std::string printed{};  ///< The end of both its streams.
};

/// Runs a trusted program of the host, from PATH or the system's folders, and waits for it. `on_line` gets
/// what it prints.
ProgramResult run_program(const std::vector<std::string>& argv,
                          const std::function<void(std::string_view)>& on_line = {});

}  // namespace agentbox::sys
