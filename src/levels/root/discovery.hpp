#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace agentbox::levels {

/// Finds a runtime on PATH or where its installer puts it, resolving pyenv's and rustup's shims. Shims are
/// never run, since files that an earlier call left in the folder could control them.
std::optional<std::filesystem::path> find_program(const std::string& name);

/// The value of `key = value` in a small settings file, without quotes.
std::string read_setting(const std::filesystem::path& file, std::string_view key);

}  // namespace agentbox::levels
