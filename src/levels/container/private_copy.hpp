#pragma once

#include <cstdint>
#include <string>

namespace agentbox::levels {

/// Copies the open file or folder `from` to the new path `to`, readable by every user. Only folders,
/// regular files and links come along. Throws PolicyError past `most` bytes.
void copy_for_everyone(int from, const std::string& to, std::uint64_t most);

}  // namespace agentbox::levels
