#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/policy.hpp>

#include "levels/root/root_plan.hpp"

namespace agentbox::levels {

inline constexpr std::array<const char*, 6> system_program_folders = {
    "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"};

/// What every cell has: a generated /etc, a minimal /dev, and the writable places.
RootPlan generated_root();

/// generated_root(), plus the system's programs and libraries.
RootPlan base_root();

/// Where a cell's runtimes come from: an unpacked image, or by default the host.
struct Runtimes {
    std::string folder{};  ///< The image's root on the host.
    std::string digest{};
    Environment environment{};

    [[nodiscard]] bool is_image() const { return !folder.empty(); }

    /// The real path, as a cell would spell it. Nothing if there is no such file.
    [[nodiscard]] std::optional<std::string> resolve(const std::string& path) const;
    [[nodiscard]] bool is_program(const std::string& path) const;

    /// By a whole path, or a name in one of `folders`.
    [[nodiscard]] std::optional<std::string> find_program(const std::string& name,
                                                          const std::vector<std::string>& folders) const;

    [[nodiscard]] RootPlan root() const;
};

}  // namespace agentbox::levels
