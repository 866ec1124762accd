#pragma once

#include <agentbox/audit.hpp>

#include "features/audit/record.hpp"

namespace agentbox::audit {

/// Validates a filter, and converts its times to the form that records use. Throws PolicyError.
Filter checked(Filter filter);

/// `filter` must come from checked().
bool matches(const Json& record, const Filter& filter);

}  // namespace agentbox::audit
