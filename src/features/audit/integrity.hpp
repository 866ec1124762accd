#pragma once

#include <optional>
#include <set>
#include <string>

#include <agentbox/audit.hpp>

#include "features/audit/reader.hpp"
#include "features/audit/seal.hpp"

namespace agentbox::audit {

/// Checks a log's chain, a line at a time.
class ChainChecker {
public:
    explicit ChainChecker(const Trust& trust);

    /// Returns whether this record is unedited and properly signed, wherever it is in the chain.
    bool check(const Line& line);

    Integrity finish(LogEnd end);

    /// Whether that key was given as one that may sign a review.
    [[nodiscard]] bool knows(const std::string& key) const {
        return keys_.contains(key) || reviewer_keys_.contains(key);
    }

    [[nodiscard]] bool is_reviewers(const std::string& key) const {
        return reviewer_keys_.contains(key) && !keys_.contains(key);
    }

private:
    bool check_record(const Line& line, const Seal& seal);
    void check_order(const Line& line, const Seal& seal);
    void fault(const Line& line, const std::string& what);

    std::set<std::string> keys_;
    std::set<std::string> reviewer_keys_;
    std::optional<Head> awaited_;
    Head head_;
    bool follows_damage_ = false;
    std::uint64_t signed_ = 0;
    std::uint64_t more_faults_ = 0;
    std::set<std::string> open_calls_;
    bool is_anchored_;
    Integrity found_;
};

}  // namespace agentbox::audit
