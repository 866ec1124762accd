#pragma once

#include <optional>
#include <string>
#include <vector>

#include <agentbox/policy.hpp>

#include "levels/root/root_plan.hpp"

namespace agentbox::levels {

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
