#pragma once

#include <string>
#include <string_view>

namespace agentbox::languages {

struct JavaNames {
    std::string file_class = "Main";  ///< javac wants a public class in a file of its name.
    std::string main_class = "Main";  ///< Includes its package.
};

JavaNames find_java_names(std::string_view source);

}  // namespace agentbox::languages
