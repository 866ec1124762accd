#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/export.hpp>
#include <agentbox/policy.hpp>

// One-time setup, done before any call. docs/reference/isolation.md says where the results are cached.
// `python` is as in Options.
namespace agentbox {

using ProgressCallback = std::function<void(std::string_view line)>;

/// Fetches or builds what `microvm` or `wasm` needs, unless that has been done.
AGENTBOX_API void prepare(Isolation level, const ProgressCallback& on_progress = {},
                          const std::filesystem::path& python = {});

/// Verifies and unpacks the policy's filesystem.image, as its first Sandbox would. Returns its digest.
AGENTBOX_API std::string unpack_image(const Policy& policy);

/// Creates `folder` as a minimal root. It holds this host's `runtime` ("python" or "javascript"), the named
/// Python `packages` with their dependencies, and no other program.
AGENTBOX_API void build_image(const std::filesystem::path& folder, const std::string& runtime,
                              const std::vector<std::string>& packages = {},
                              const std::filesystem::path& python = {});

}  // namespace agentbox
