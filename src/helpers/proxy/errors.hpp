#pragma once

#include <stdexcept>
#include <string>

#include "model/egress/rule_set.hpp"

namespace agentbox::egress {

/// The policy forbids the request. This is a violation.
class Refused : public std::runtime_error {
public:
    /// `detail` goes before the destination in the violation's target.
    explicit Refused(const Refusal& refusal, std::string detail = {})
        : std::runtime_error{refusal.reason}, rule{refusal.rule}, detail{std::move(detail)} {}

    protocol::Rule rule;
    std::string detail;
};

inline void throw_if(const std::optional<Refusal>& refusal) {
    if (refusal) throw Refused{*refusal};
}

/// The server could not be reached, or did not answer properly.
class Failed : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// The program has hung up or been cut off, so there is nobody to answer.
class Abandoned : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

}  // namespace agentbox::egress
