#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <agentbox/job.hpp>

namespace agentbox::languages {

/// The paths of those `files` that are to be compiled together with `source`, which is in `source_file`.
std::vector<std::string> sibling_sources(const std::string& source_file, std::string_view source,
                                         const Files& files);

}  // namespace agentbox::languages
