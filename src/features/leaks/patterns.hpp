#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace re2 {
class RE2;
}

namespace agentbox::egress {

/// The bytes after a match that can decide whether it is one.
inline constexpr std::size_t context_after = 40;

struct Match {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    std::string_view rule;  ///< Its name, which lasts as long as the rules.
};

/// The data-loss rules that are the same for every task. Threads share them freely.
class Patterns {
public:
    /// Throws PolicyError.
    Patterns(const std::vector<std::string>& detect, const std::vector<std::string>& own);

    void find(std::string_view text, std::vector<Match>& found) const;

    /// About the fewest bytes that a match is taken to have.
    [[nodiscard]] std::size_t shortest() const { return shortest_; }

private:
    struct Row {
        std::string name;
        std::shared_ptr<const re2::RE2> expression;
        void (*keep_true_matches)(std::string_view text, std::vector<Match>& matches) = nullptr;
        std::string_view runs_to{};  ///< If this follows soon, the match takes in all before it.
    };

    std::vector<Row> rows_;
    std::size_t shortest_;
    std::shared_ptr<const re2::RE2> any_;  ///< One pass that clears most text.
};

}  // namespace agentbox::egress
