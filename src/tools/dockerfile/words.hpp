#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <agentbox/policy.hpp>

// The quotes and variables of a Dockerfile's arguments, which are like a shell's. Each function throws
// PolicyError.
namespace agentbox::dockerfile {

/// Splits at the white space that is outside quotes, and changes nothing.
std::vector<std::string> raw_words(std::string_view text, char escape);

struct Expander {
    Environment variables;
    char escape = '\\';

    /// Removes quotes, and expands variables.
    [[nodiscard]] std::string word(std::string_view text) const;
    [[nodiscard]] std::vector<std::string> words(std::string_view text) const;

    /// For a heredoc, in which quotes are ordinary.
    [[nodiscard]] std::string document(std::string_view text) const;
};

}  // namespace agentbox::dockerfile
