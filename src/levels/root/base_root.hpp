#pragma once

#include <array>

#include "levels/root/root_plan.hpp"

namespace agentbox::levels {

inline constexpr std::array<const char*, 6> system_program_folders = {
    "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"};

/// What every cell has: a generated /etc, a minimal /dev, and the writable places.
RootPlan generated_root();

/// generated_root(), plus the system's programs and libraries.
RootPlan base_root();

}  // namespace agentbox::levels
