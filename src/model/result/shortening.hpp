#pragma once

#include <string>
#include <string_view>
#include <vector>

// Fits UTF-8 text into a number of characters.
namespace agentbox::results {

inline bool starts_a_character(char byte) {
    return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U;
}

/// Keeps the start and the end of one line.
std::string shortened_line(std::string_view line, std::size_t most);

/// Pieces of text that are alike, such as a step's displays. Each begins on a new line.
struct Section {
    std::vector<std::string> pieces{};
    std::size_t weight = 1;                     ///< Its share of the room, if there is too little for all.
    std::vector<std::string> briefer_pieces{};  ///< If there are any, they replace pieces that do not fit.
};

/// Joins the sections in order. Short ones are whole, and the long ones share what is left. A long piece
/// loses its middle, at the ends of lines. A section with too many pieces loses those in its middle.
std::string fitted(const std::vector<Section>& sections, std::size_t most);

}  // namespace agentbox::results
