#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <agentbox/job.hpp>

namespace agentbox::languages {

struct JavaNames {
    std::string file_class = "Main";  ///< javac wants a public class in a file of its name.
    std::string main_class = "Main";  ///< Includes its package.
};

JavaNames find_java_names(std::string_view source);

/// The paths of those `files` that are to be compiled together with `source`, which is in `source_file`.
std::vector<std::string> sibling_sources(const std::string& source_file, std::string_view source,
                                         const Files& files);

}  // namespace agentbox::languages
