#pragma once

#include <fcntl.h>

#include <cstdint>
#include <string>

// Trees that hostile code has made: of any depth, with any permissions. No link is followed.
namespace agentbox::sys {

/// True if nothing is left. It removes nothing from a mount inside the tree.
bool try_remove_tree(const std::string& path, int folder = AT_FDCWD) noexcept;

/// The space that a tree takes, counting at least 1 KiB for each entry. It stops once that passes `most`.
/// A tree that is too deep to walk is larger than any limit.
std::uint64_t measure_tree(const std::string& path, std::uint64_t most, int folder = AT_FDCWD);

}  // namespace agentbox::sys
