#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace agentbox::dockerfile {

struct Heredoc {
    std::string name;
    bool expands = true;  ///< Its name was not in quotes.
    bool strips_tabs = false;
    std::string body{};  ///< As it was written.

    /// The body, without the tabs that `<<-` strips.
    [[nodiscard]] std::string content() const;
};

struct Instruction {
    std::size_t line = 0;
    std::string keyword;  ///< In upper case.
    std::vector<std::pair<std::string, std::string>> flags{};
    std::string text{};  ///< What follows the flags, with its lines joined and no variable expanded.
    std::optional<std::vector<std::string>> list{};  ///< Set if the text is a JSON array of strings.
    std::vector<Heredoc> heredocs{};

    /// One line, for progress and an image's history.
    [[nodiscard]] std::string summary() const;
};

struct Dockerfile {
    char escape = '\\';
    std::vector<Instruction> instructions;
};

/// Throws a PolicyError that starts with "NAME:LINE: ", for a syntax error or for what we do not support.
Dockerfile parse(std::string_view bytes, const std::string& name);

}  // namespace agentbox::dockerfile
