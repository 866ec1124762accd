#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace agentbox::levels {

/// Finds a runtime on PATH or where its installer puts it, looking through pyenv's and rustup's shims.
/// It only reads files: a shim that was run could be steered by what an earlier call left in the folder.
std::optional<std::filesystem::path> find_program(const std::string& name);

/// The value of `key = value` in a small settings file, without quotes.
std::string read_setting(const std::filesystem::path& file, std::string_view key);

}  // namespace agentbox::levels
