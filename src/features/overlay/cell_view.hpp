#pragma once

#include <ranges>
#include <string>

#include "features/overlay/tree.hpp"

namespace agentbox::overlay {

/// The entries of a map whose paths are inside a folder.
template <class Map>
auto inside(Map& by_path, const std::string& folder) {
    constexpr char after_slash = '/' + 1;
    return std::ranges::subrange{by_path.lower_bound(folder + '/'),
                                 by_path.lower_bound(folder + after_slash)};
}

/// What a cell sees in its overlay: the upper layer, over the host's open folder `top`.
class CellView {
public:
    CellView(int top, const Tree& upper) : top_{top}, upper_{upper} {}

    /// What the cell has written at the path. Null unless that is a regular file.
    [[nodiscard]] const Contents* written(const std::string& path) const;

    /// Whether the cell sees what the host has at the path, or in the case of a folder, in it.
    [[nodiscard]] bool shows_the_hosts(const std::string& path) const;

    [[nodiscard]] const Tree& upper() const { return upper_; }
    [[nodiscard]] int top() const { return top_; }

private:
    int top_;
    const Tree& upper_;
};

}  // namespace agentbox::overlay
