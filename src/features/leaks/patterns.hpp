#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "features/leaks/prefilter.hpp"

namespace re2 {
class RE2;
}

namespace agentbox::egress {

/// How many bytes after a match can decide whether it is a true one.
inline constexpr std::size_t context_after = 40;

struct Match {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    std::string_view rule;  ///< The rule's name. It is valid for as long as the rules are.
};

/// The data-loss rules that are the same for every task. Threads share them freely.
class Patterns {
public:
    /// Throws PolicyError.
    Patterns(const std::vector<std::string>& detect, const std::vector<std::string>& own);

    void find(std::string_view text, std::vector<Match>& found) const;

    /// The assumed size of the shortest match.
    [[nodiscard]] std::size_t shortest() const { return shortest_; }

private:
    struct Row {
        std::string name;
        std::shared_ptr<const re2::RE2> expression;
        void (*keep_true_matches)(std::string_view text, std::vector<Match>& matches) = nullptr;
        std::string_view runs_to{};  ///< If this text follows closely, the match extends up to it.
    };

    std::vector<Row> rows_;
    std::size_t shortest_;
    std::optional<Prefilter> prefilter_;  ///< None if the policy has patterns of its own.
    /// All the patterns in one, so that most text is cleared in one pass.
    std::shared_ptr<const re2::RE2> any_;
};

}  // namespace agentbox::egress
