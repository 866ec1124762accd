#pragma once

#include <filesystem>

#include <agentbox/preparation.hpp>

namespace agentbox::levels {

/// Where prepare_microvm leaves `kernel` and `initrd`.
std::filesystem::path microvm_folder();

void prepare_microvm(const std::filesystem::path& helpers, const ProgressCallback& tell);

}  // namespace agentbox::levels
