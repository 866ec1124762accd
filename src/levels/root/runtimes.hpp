#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/policy.hpp>

#include "base/sys/fd.hpp"
#include "levels/root/layered_tree.hpp"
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
    LayeredTree image{};
    std::string digest{};
    Environment environment{};
    std::string user{};  ///< These two are empty unless the image names them.
    std::string working_folder{};
    /// The cell's root is the image with its owners and settings. If not, parts of it are in the usual root.
    bool is_shown_as_built = false;
    std::shared_ptr<const sys::Fd> in_use{};  ///< A lock that keeps the image in the store.

    [[nodiscard]] bool is_image() const { return !image.layers().empty(); }

    /// Looks up a user in the cell's /etc/passwd. Throws PolicyError.
    [[nodiscard]] protocol::Account find_account(const std::string& name) const;

    /// The real path, as a cell would spell it. Nothing if there is no such file.
    [[nodiscard]] std::optional<std::string> resolve(const std::string& path) const;
    [[nodiscard]] bool is_program(const std::string& path) const;

    /// By a whole path, or a name in one of `folders`.
    [[nodiscard]] std::optional<std::string> find_program(const std::string& name,
                                                          const std::vector<std::string>& folders) const;

    [[nodiscard]] RootPlan root() const;
};

}  // namespace agentbox::levels
