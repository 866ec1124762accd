#pragma once

#include <vector>

#include <agentbox/violation.hpp>

#include "base/protocol/attempt.hpp"

namespace agentbox::violations {

using protocol::Attempt;
using protocol::Rule;

/// A rule comes from a cell, so these throw ProtocolError for one that does not exist.
Severity severity_of(Rule rule);
/// `limit_value`, such as "512MiB", goes in the hint of a limit.
Violation to_violation(const Attempt& attempt, std::string_view limit_value);

/// The attempt that reports a limit: any rule from `timeout` on.
Attempt limit_hit(Rule rule);

/// Counts attempts in bounded memory. Each rule has its own bound, so a flood under one rule cannot hide
/// another.
class AttemptCounter {
public:
    static constexpr std::size_t most_targets = 32;  ///< For each rule. Later targets count as `others`.
    static constexpr std::size_t longest_target = 512;
    static constexpr std::string_view others = "(others)";

    /// Returns the entry if it is new. The pointer lasts until the next call.
    const Attempt* add(Attempt attempt);

    /// In the order that they were first seen.
    [[nodiscard]] const std::vector<Attempt>& entries() const { return entries_; }

private:
    std::vector<Attempt> entries_;
};

}  // namespace agentbox::violations
