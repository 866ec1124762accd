#pragma once

#include <string_view>

#include <agentbox/violation.hpp>

#include "base/protocol/attempt.hpp"

namespace agentbox::violations {

using protocol::Attempt;
using protocol::Rule;

/// A rule comes from a cell, so these throw ProtocolError for one that does not exist.
Severity severity_of(Rule rule);
Violation to_violation(const Attempt& attempt);

/// The attempt that reports a limit: any rule from `timeout` on.
Attempt limit_hit(Rule rule);

}  // namespace agentbox::violations
