#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/error.hpp>

#include "sys/format.hpp"

// Parts of error messages.
namespace agentbox::policy {

/// In quotes, on one line, and cut if it is long.
std::string quoted(std::string_view text);

/// The choice that `word` is most likely a slip for.
std::optional<std::string> closest(std::string_view word, const std::vector<std::string>& choices);

/// `did you mean "memory"?`, or else the list of choices.
std::string suggest(std::string_view word, const std::vector<std::string>& choices);

/// Says that a path does not exist, and names a neighbour that it resembles.
std::string explain_missing(const std::filesystem::path& path);

/// Runs `action`, putting "place: " before any PolicyError.
template <class Action>
auto at_place(std::string_view place, Action action) {
    try {
        return action();
    } catch (const PolicyError& error) {
        throw PolicyError{sys::format("{}: {}", place, error.what())};
    }
}

}  // namespace agentbox::policy
