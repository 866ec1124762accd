#pragma once

#include <agentbox/audit.hpp>

#include "features/audit/record.hpp"

namespace agentbox::audit {

/// With its times as records have them. Throws PolicyError.
Filter checked(Filter filter);

/// For a filter that has been checked.
bool matches(const Json& record, const Filter& filter);

}  // namespace agentbox::audit
