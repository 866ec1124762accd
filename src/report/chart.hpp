#pragma once

#include "report/evidence.hpp"
#include "report/html.hpp"

namespace agentbox::report {

/// Calls and incidents over time, as two bar charts on one axis.
Html chart(const std::map<Minute, Counts>& by_minute);

}  // namespace agentbox::report
