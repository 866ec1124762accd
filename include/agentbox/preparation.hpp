#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/export.hpp>
#include <agentbox/policy.hpp>

// What is made once, ahead of any call. docs/reference/isolation.md says where it is kept. `python` is as in
// Options.
namespace agentbox {

using ProgressCallback = std::function<void(std::string_view line)>;

/// Fetches or builds what `microvm` or `wasm` needs, unless that has been done.
AGENTBOX_API void prepare(Isolation level, const ProgressCallback& on_progress = {},
                          const std::filesystem::path& python = {});

/// Verifies and unpacks the policy's filesystem.image, as its first Sandbox would. Returns its digest.
AGENTBOX_API std::string unpack_image(const Policy& policy);

/// Makes the new `folder` a root with this host's "python" or "javascript", those of its Python packages with
/// what they require, and no other program.
AGENTBOX_API void build_image(const std::filesystem::path& folder, const std::string& runtime,
                              const std::vector<std::string>& packages = {},
                              const std::filesystem::path& python = {});

}  // namespace agentbox
